//go:build ignore

// The guard, for the hooks of XDP and of tcx. One program and one set of maps serve every device, keyed by ifindex.
//
// The maps outlive the daemon: raise layoutVersion in pins.go with any change to a key, a value or their meaning.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_DEVICES 8192
#define MAX_SOURCES 32768
#define VLAN_ID_MASK 0x0fff
// A device that has been quiet may send this much of its packet rate at once.
#define BURST_NS 100000000ULL

// A lease is the daemon's word that a device's sources are current. Without one, every frame passes.
struct lease {
	__u64 expires_ns;  // On CLOCK_MONOTONIC.
	__u64 interval_ns; // Between frames at the highest rate allowed, or 0 for no limit.
	__u64 plug;        // Nonzero, and different for each plug of the device.
};

// A source is a MAC allowed under any tag (vlan is 0), every MAC under one tag (mac is 0), or everything (both are).
struct source {
	__u32 ifindex;
	__u16 vlan;
	__u8 mac[ETH_ALEN];
};

// A tally is created by the daemon and written by the program alone.
struct tally {
	__u64 passed;
	__u64 foreign;
	__u64 excess;
	__u64 due_ns;  // When the frames passed so far would have been sent at the highest rate allowed.
	__u64 stamped; // The plug whose first frame has been announced.
};

struct stamp {
	__u64 at_ns;
	__u64 plug;
	__u64 ifindex;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_DEVICES);
	__type(key, __u32);
	__type(value, struct lease);
} leases SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_SOURCES);
	__type(key, struct source);
	__type(value, __u8);
} sources SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_DEVICES);
	__type(key, __u32);
	__type(value, struct tally);
} tallies SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
	__type(value, struct stamp);
} stamps SEC(".maps");

static __always_inline int is_known(const struct source *sender)
{
	struct source key = *sender;
	key.vlan = 0;
	if (bpf_map_lookup_elem(&sources, &key))
		return 1;

	__builtin_memset(key.mac, 0, ETH_ALEN);
	if (bpf_map_lookup_elem(&sources, &key))
		return 1;

	key.vlan = sender->vlan;
	return bpf_map_lookup_elem(&sources, &key) != 0;
}

// The queues of one device race for due_ns. A lost update lets an extra frame pass, and never drops one.
static __always_inline int within_rate(struct tally *tally, __u64 interval_ns, __u64 now)
{
	__u64 due = tally->due_ns;
	if (due > now + BURST_NS)
		return 0;
	tally->due_ns = (due > now ? due : now) + interval_ns;
	return 1;
}

static __always_inline int may_pass(const struct source *sender)
{
	__u32 ifindex = sender->ifindex;
	struct lease *lease = bpf_map_lookup_elem(&leases, &ifindex);
	struct tally *tally = bpf_map_lookup_elem(&tallies, &ifindex);
	__u64 now = bpf_ktime_get_ns();
	if (!lease || !tally || now > lease->expires_ns)
		return 1;

	// The daemon may change entries between two lookups, so a drop takes a second look and a lease that still stands.
	if (!is_known(sender) && !is_known(sender)) {
		if (!bpf_map_lookup_elem(&leases, &ifindex))
			return 1;
		__sync_fetch_and_add(&tally->foreign, 1);
		return 0;
	}
	if (lease->interval_ns && !within_rate(tally, lease->interval_ns, now)) {
		__sync_fetch_and_add(&tally->excess, 1);
		return 0;
	}
	__sync_fetch_and_add(&tally->passed, 1);

	if (tally->stamped != lease->plug) {
		struct stamp stamp = {.at_ns = now, .plug = lease->plug, .ifindex = ifindex};
		tally->stamped = lease->plug;
		bpf_ringbuf_output(&stamps, &stamp, sizeof(stamp), 0);
	}
	return 1;
}

// Both programs leave what they cannot read to the switch.

SEC("xdp")
int ovsagentd_guard(struct xdp_md *ctx)
{
	void *end = (void *)(long)ctx->data_end;
	struct ethhdr *eth = (void *)(long)ctx->data;
	if ((void *)(eth + 1) > end)
		return XDP_PASS;

	struct source sender = {.ifindex = ctx->ingress_ifindex};
	__builtin_memcpy(sender.mac, eth->h_source, ETH_ALEN);
	if (eth->h_proto == bpf_htons(ETH_P_8021Q) || eth->h_proto == bpf_htons(ETH_P_8021AD)) {
		__be16 *tci = (void *)(eth + 1);
		if ((void *)(tci + 1) > end)
			return XDP_PASS;
		sender.vlan = bpf_ntohs(*tci) & VLAN_ID_MASK;
	}
	return may_pass(&sender) ? XDP_PASS : XDP_DROP;
}

// The kernel has moved the outer tag out of the frame by now. TC_ACT_UNSPEC lets the device's other programs and its
// ingress policing run too.
SEC("tc")
int ovsagentd_tcx(struct __sk_buff *skb)
{
	struct ethhdr *eth = (void *)(long)skb->data;
	if ((void *)(eth + 1) > (void *)(long)skb->data_end)
		return TC_ACT_UNSPEC;

	struct source sender = {.ifindex = skb->ifindex, .vlan = skb->vlan_present ? skb->vlan_tci & VLAN_ID_MASK : 0};
	__builtin_memcpy(sender.mac, eth->h_source, ETH_ALEN);
	return may_pass(&sender) ? TC_ACT_UNSPEC : TC_ACT_SHOT;
}
