package e2e_test

import (
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// solicitation asks the group of an IPv6 address for it. Its token is in an option of an experimental type.
func solicitation(src transport.MAC, from, target netip.Addr) lab.Frame {
	t := target.As16()
	group := netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, t[13], t[14], t[15]})
	message := slices.Concat([]byte{135, 0, 0, 0, 0, 0, 0, 0}, t[:], []byte{253, 2}, token())
	return lab.IPFrame(src, transport.MAC{0x33, 0x33, 0xff, t[13], t[14], t[15]}, from, group, unix.IPPROTO_ICMPV6, message)
}

// awaitQuestions requires that a VM's questions for machine n, in both families, arrive unchanged at the places.
func (w wires) awaitQuestions(t *testing.T, from *lab.VM, n byte, places ...string) {
	t.Helper()
	w.await(t, from, func() lab.Frame { return arp(from.MAC, from.IPv4(), ipv4(n)) }, places...)
	w.await(t, from, func() lab.Frame { return solicitation(from.MAC, from.IPv6(), ipv6(n)) }, places...)
}

func TestAQuestionForASecuredAddressReachesOnlyThoseWhoMayHaveIt(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	other := port{"other", "red", "h1", 3, ""}
	vms := boot(c, vxlan("red", 1)+vxlan("blue", 2), port{"asker", "red", "h1", 1, ""}, port{"owner", "red", "h1", 2, ""}, other,
		port{"fourth", "red", "h1", 4, ""}, port{"stranger", "blue", "h1", 2, ""})
	asker, owner, w := vms[0], vms[1], listen(t, vms...)
	everybody := []string{"owner", "other", "fourth"}

	w.awaitQuestions(t, asker, 2, "owner")
	w.awaitQuestions(t, vms[3], 2, "owner") // Its address has bits that the owner's lacks, and the other way round.
	w.awaitQuestions(t, vms[2], 2, "owner") // Its address has every bit of the owner's.
	w.awaitQuestions(t, owner, 3, "other")
	w.awaitQuestions(t, asker, nobody, everybody...)
	wantTalk(t, asker, owner)

	w.want(t, asker, arp(asker.MAC, asker.IPv4(), asker.IPv4()), everybody...)
	w.want(t, asker, arp(asker.MAC, netip.IPv4Unspecified(), asker.IPv4()), everybody...)
	w.want(t, asker, solicitation(asker.MAC, netip.IPv6Unspecified(), asker.IPv6()), everybody...)

	const pairs = "allowed_address_pairs: [{ip: 10.0.0.2/31}, {ip: 'fd00::2'}]"
	declare(c, "", other.with(pairs), port{"fourth", "red", "h1", 4, pairs})
	w.awaitQuestions(t, asker, 2, everybody...)
	w.awaitQuestions(t, asker, 4, "fourth")
	declare(c, "", other.with(unsecured), port{"fourth", "red", "h1", 4, ""})
	w.awaitQuestions(t, asker, 2, "owner", "other")

	labtest.Must(t, owner.Unplug())
	w.awaitQuestions(t, asker, 2, "other")
}

func TestAQuestionLeavesTheHostOnlyIfTheAddressMayBeElsewhere(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true})
	far := port{"far", "red", "h2", 4, ""}
	vms := boot(c, vxlan("red", 1)+vlan("wire", 5), port{"asker", "red", "h1", 1, ""}, port{"owner", "red", "h1", 2, ""},
		port{"other", "red", "h1", 3, ""}, far,
		port{"wired", "wire", "h1", 1, ""}, port{"beside", "wire", "h1", 2, ""}, port{"across", "wire", "h2", 3, unsecured})
	asker, w := vms[0], listen(t, vms...)
	forOwner := func() lab.Frame { return arp(asker.MAC, asker.IPv4(), ipv4(2)) }
	w.awaitBroadcast(t, asker, "owner", "other", "far")

	w.want(t, asker, forOwner(), "owner")
	w.await(t, vms[3], func() lab.Frame { return solicitation(mac(4), ipv6(4), ipv6(2)) }, "owner")

	declare(c, "", far.with("allowed_address_pairs: [{ip: 10.0.0.2}, {ip: 'fd00::2'}]"))
	w.awaitQuestions(t, asker, 2, "owner", "far")
	w.await(t, vms[3], func() lab.Frame { return arp(mac(4), ipv4(2), ipv4(2)) }, "asker", "owner", "other")

	w.awaitQuestions(t, vms[4], 2, "beside", "across")
}

func TestAQuestionReachesASubportFromItsOwnTrunk(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	declare(c, vxlan("red", 1)+"---\ntrunks: [{id: t, port: parent, subports: [{port: sub, vlan: 7}]}]\n",
		port{"parent", "red", "h1", 1, ""}, port{"sub", "red", "", 2, ""}, port{"other", "red", "h1", 3, ""})
	parent, other := c.UpVM("parent"), c.UpVM("other")
	c.WaitUp("sub")
	w := listen(t, parent, other)
	for _, from := range []*lab.VM{parent, other} {
		f := w.await(t, from, func() lab.Frame { return arp(from.MAC, from.IPv4(), ipv4(2)) }, "parent")
		if tag, _ := w.copies("parent", f)[0].VLAN(); tag != 7 {
			t.Errorf("the question from %s came with tag %d", from.Name, tag)
		}
	}
}
