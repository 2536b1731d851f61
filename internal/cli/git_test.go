package cli

import (
	"bufio"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	shopNetwork = `
networks: [{id: front, type: vxlan, labels: {app: shop}, subnets: [{cidr: 10.1.0.0/24}]}]
security_groups:
- {id: web, labels: {app: shop}, rules: [{direction: egress}, {direction: ingress, protocol: tcp, port_range_min: 80}]}
`
	shopPorts = `
ports:
- {id: web-1, network: front, host: h1, labels: {app: shop, tier: web}}
- {id: db-1, network: front, host: h2, labels: {app: shop}}
`
)

// repository writes files into a new directory.
func repository(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
			t.Fatal(err)
		}
		saveConfig(t, dir, name, text)
	}
	return dir
}

func (c cloudResult) wantStdout(want string) {
	c.t.Helper()
	if c.stdout != want {
		c.t.Errorf("%s printed\n%s\nwant\n%s", c.line, c.stdout, want)
	}
}

// reviewAndApply goes through a change of a repository.
func reviewAndApply(r *cloudRig) {
	t := r.t
	t.Helper()
	dir := repository(t, map[string]string{"net.yaml": shopNetwork, "vms/ports.yml": shopPorts, "README.md": "text", ".ci/jobs.yaml": "jobs: 1"})
	const prune = " --prune -l app=shop"
	if out := r.run("diff -f " + dir).want(exitFailure).stdout; !strings.Contains(out, "port db-1 would be created\n+ host: \"h2\"\n+ ips: \"(allocated)\"") {
		t.Errorf("the first diff is\n%s", out)
	}
	r.run("apply -f "+dir+prune).want(exitOK, "port web-1 created")
	r.pipe("ports: [{id: other, network: front}]", "apply -f -").want(exitOK)
	r.run("diff -f " + dir + prune).want(exitOK).wantStdout("")

	saveConfig(t, dir, "net.yaml", strings.NewReplacer("rules: [", "rules: [{direction: ingress, protocol: icmp}, ", "vxlan,", "vxlan, mtu: 1400,").Replace(shopNetwork))
	saveConfig(t, dir, "vms/ports.yml", "ports: [{id: web-1, network: front, host: h1, labels: {app: shop, tier: edge}}]")
	changed, _, _ := strings.Cut(r.run("diff -f "+dir+prune).want(exitFailure).stdout, "- host")
	cloudResult{t: t, stdout: changed}.wantStdout(`security_group web would be updated
+ rules[0]: {"direction":"ingress","ethertype":"IPv4","protocol":"icmp"}
network front would be updated
- mtu: 1430
+ mtu: 1400
port web-1 would be updated
- labels.tier: "web"
+ labels.tier: "edge"
port db-1 would be deleted
`)
	r.run("apply -f "+dir+prune).want(exitOK, "port db-1 deleted")
	r.run("get ports").want(exitOK, "other front", "10.1.0.1 - app=shop,tier=edge")

	saveConfig(t, dir, "vms/ports.yml", "ports:\n- {id: web-1, network: back}")
	r.run("diff -f "+dir).want(exitUsage, "vms/ports.yml:2: ports[0].network: network back does not exist")
	saveConfig(t, dir, "vms/ports.yml", "ports:\n- {id: web-1, network: front, hots: h1}\n- {id: x, network: front, ips: [10.1.0.3]}")
	r.run("apply -f "+dir+prune).want(exitFailure, "ports.yml:2: ports[0].hots: unknown", "ports.yml:3: ports[1].ips[0]: ")
	saveConfig(t, dir, "vms/ports.yml", "ports:\n- {id: web-1, network: front, ips: [10.9.0.1]}")
	warned := r.run("apply -f " + dir + prune).want(exitOK).stderr
	for _, want := range []string{"ports.yml:2: ports[0].ips[0]: 10.9.0.1 is outside every subnet", "--prune will never delete port web-1"} {
		if !strings.Contains(warned, want) {
			t.Errorf("no %q in the warnings:\n%s", want, warned)
		}
	}
}

func TestRepositoryIsReviewedAppliedAndPruned(t *testing.T) { reviewAndApply(newCloudRig(t)) }

func TestRepeatedSelectorsMustAllHold(t *testing.T) {
	r := newCloudRig(t)
	r.pipe(shopNetwork+shopPorts, "apply -f -").want(exitOK)
	r.run("get ports -l tier=db -l app=shop").want(exitOK, "Nothing matches")
	r.pipe("{}", "apply -f - --prune -l tier=web -l app=shop").want(exitOK).wantStdout("port web-1 deleted\n")
}

func TestDirectoryThatCouldHideResourcesIsRefused(t *testing.T) {
	r := newCloudRig(t)
	for link, want := range map[string]string{t.TempDir(): "link to a directory", "/nonexistent": "no such file", os.DevNull: "not a regular file"} {
		dir := repository(t, map[string]string{"net.yaml": shopNetwork})
		if err := os.Symlink(link, filepath.Join(dir, "more.yaml")); err != nil {
			t.Fatal(err)
		}
		r.run("apply --prune -l app=shop -f "+dir).want(exitFailure, "more.yaml", want)
	}
}

func TestDiffPromisesNoAddressOnAnotherNetwork(t *testing.T) {
	r := newCloudRig(t)
	r.pipe(shopNetwork+shopPorts, "apply -f -").want(exitOK)
	r.pipe("networks: [{id: back, type: local, subnets: [{cidr: 10.2.0.0/24}]}]", "apply -f -").want(exitOK)
	for ips, want := range map[string]string{"auto": "(allocated)", "[10.2.0.7]": "10.2.0.7"} {
		out := r.pipe("ports: [{id: web-1, network: back, ips: "+ips+"}]", "diff -f -").want(exitFailure).stdout
		if !strings.Contains(out, `+ ips[0]: "`+want+`"`) {
			t.Errorf("with ips: %s the diff is\n%s", ips, out)
		}
	}
}

// ids returns the first word of each row of the tables.
func (c cloudResult) ids() string {
	var ids []string
	for line := range strings.Lines(c.stdout) {
		if first, _, _ := strings.Cut(line, " "); first != strings.ToUpper(first) {
			ids = append(ids, first)
		}
	}
	return strings.Join(ids, " ")
}

func TestGetFilters(t *testing.T) {
	r := newCloudRig(t)
	r.run("apply -f " + exampleResources).want(exitOK)
	r.pipe(shopNetwork+shopPorts, "apply -f -").want(exitOK)
	r.pipe("ports: [{id: sub, network: blue}]\ntrunks: [{id: t1, port: db-1, subports: [{port: sub, vlan: 5}]}]", "apply -f -").want(exitOK)
	for flags, want := range map[string]string{
		"-l app=shop,!tier":               "front web db-1",
		"port-states -l tier":             "web-1",
		"ports --on h2":                   "db-1 sub web-2",
		"port-states --network front":     "db-1 web-1",
		"--on h2 --network front":         "front db-1 t1",
		"networks --on gateway":           "blue",
		"ports sub db-1 --network blue":   "sub",
		"ports --on h1 -l app!=shop,tier": "Nothing",
	} {
		if got := r.run("get " + flags).want(exitOK).ids(); got != want {
			t.Errorf("get %s shows %q, want %q", flags, got, want)
		}
	}
	if got := r.run("get ports --host h1").want(exitOK).stderr; !strings.Contains(got, "use --on HOST") {
		t.Errorf("--host is taken for a filter without a word: %q", got)
	}
}

func TestMigratingPortIsOnBothHosts(t *testing.T) {
	r := newCloudRig(t)
	r.pipe(shopNetwork+`
ports: [{id: vm, network: front, host: h1, migrating_to: h2}, {id: sub, network: front}]
trunks: [{id: t1, port: vm, subports: [{port: sub, vlan: 5}]}]`, "apply -f -").want(exitOK)
	for _, host := range []string{"h1", "h2"} {
		r.run("get --on "+host).want(exitOK, "vm front h1->h2", "sub front h1->h2", "t1 vm")
	}
	r.run("get --on h3").want(exitOK, "Nothing matches")
}

func TestLabelsAndDescriptionsStayText(t *testing.T) {
	r, restored := newCloudRig(t), newCloudRig(t)
	r.pipe(`qos_policies: [{id: q, description: "a\tb\nc \u200d\u202e: #", labels: {k: "\u202e>*", n: "007"}}]`, "apply -f -").want(exitOK)
	r.run("get qos-policies").want(exitOK, `k=\u202e>*,n=007`)
	restored.pipe(r.run("get -o yaml").want(exitOK).stdout, "apply -f -").want(exitOK)
	restored.run("get -o json").wantStdout(r.run("get -o json").want(exitOK, `"a\tb\nc \u200d\u202e: #"`).stdout)
}

// follow starts a command that runs until the test ends, and returns a function that reads its output up to a text.
func (r *cloudRig) follow(line string) (readUpTo func(text string) string) {
	ctx, cancel := context.WithCancel(r.t.Context())
	out, in := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer in.Close()
		(&app{stdout: in, stderr: in}).execute(ctx, r.args(line))
	}()
	r.t.Cleanup(func() { cancel(); _ = out.Close(); <-done })
	lines := bufio.NewScanner(out)
	return func(text string) (read string) {
		r.t.Helper()
		for lines.Scan() {
			if read += lines.Text() + "\n"; strings.Contains(lines.Text(), text) {
				return read
			}
		}
		r.t.Fatalf("%s ended without %q:\n%s", line, text, read)
		return ""
	}
}

func watchChanges(r *cloudRig) {
	r.t.Helper()
	r.pipe(shopNetwork+shopPorts, "apply -f -").want(exitOK)
	table, json := r.follow("get ports --watch"), r.follow("get port late --watch -o json")
	table("web-1")
	json("{")
	r.pipe("ports: [{id: late, network: front}]", "apply -f -").want(exitOK)
	if read := table("late"); strings.Contains(read, "web-1") {
		r.t.Errorf("a port that did not change is shown again:\n%s", read)
	}
	json(`{"ports":[{"id":"late"`)
	r.run("delete port late").want(exitOK)
	table("port late deleted")
}

func TestGetWatchShowsWhatChanges(t *testing.T) { watchChanges(newCloudRig(t)) }
