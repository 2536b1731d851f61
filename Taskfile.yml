version: "3"

# Each task installs what it lacks: Debian packages by scripts/install-packages, Go tools by scripts/install-tool.
# Builds without the race detector all use CGO_ENABLED=0 and -trimpath, so that they share one set of compiled packages.

tasks:
  default:
    silent: true
    cmd: "{{.TASK_EXE}} --list --sort none"

  build:
    desc: Build bin/ovsagentd
    env: {CGO_ENABLED: "0"}
    cmd: go build -trimpath -o bin/ovsagentd ./cmd/ovsagentd

  demo:
    desc: Tour a throw-away cloud of two hosts (./task demo -- --shell keeps it up)
    interactive: true
    silent: true
    cmds:
      - scripts/install-packages demo
      - task: build
      - bin/ovsagentd demo {{.CLI_ARGS}}

  test:
    desc: Run the tests (./task test -- -run Demo ./internal/demo)
    env: {CGO_ENABLED: "0"}
    cmds:
      - scripts/install-packages test
      - go test -trimpath -count=1 -timeout 15m {{.CLI_ARGS | default "./..."}}

  test:race:
    desc: Run the tests with the most goroutines under the race detector (./task test:race -- ./... takes 15 minutes)
    vars:
      PACKAGES: >-
        ./internal/api ./internal/demo ./internal/guard ./internal/neutron ./internal/openflow ./internal/savedstate
        ./pkg/events ./pkg/flows ./pkg/monitor ./test/faults
    cmds:
      - scripts/install-packages test
      - go test -race -count=1 -timeout 30m {{.CLI_ARGS | default .PACKAGES}}

  test:neutron:
    desc: Run the tests that need RabbitMQ and neutron-server
    vars: &neutron
      PACKAGES:
        sh: grep -rlE --include='*_test.go' '^//go:build neutron' . | xargs dirname | sort -u | xargs
    env: {CGO_ENABLED: "0"}
    cmds:
      - scripts/install-packages neutron
      - go test -trimpath -count=1 -tags neutron -timeout 30m {{.ONLY}} {{.CLI_ARGS | default .PACKAGES}}

  test:neutron:2025.1:
    desc: Run those tests on Neutron 2025.1, RabbitMQ 4 and Open vSwitch 3.5, in a Debian 13 tree
    vars: *neutron
    env: {CGO_ENABLED: "0"}
    cmds:
      - scripts/install-packages debian13
      - scripts/debian13
      - go test -trimpath -count=1 -tags neutron -timeout 30m -exec "{{.ROOT_DIR}}/scripts/debian13" {{.CLI_ARGS | default .PACKAGES}}

  test:neutron:ci:
    desc: Run as much of both as CI has time for
    cmds:
      - task: test:neutron
        vars:
          ONLY: -skip 'TestUnderNeutron/healthy/(HA_routers|takeover|full_mesh)'
      - task: test:neutron:2025.1
        vars:
          CLI_ARGS: >-
            -run 'TestUnderNeutron/healthy/l2population/(status|groups|migration)|TestUnderNeutron/healthy/takeover'
            ./test/neutron

  test:kernel:
    desc: Run the tests of the kernel datapath, in one boot of Debian's kernel under QEMU
    env: {CGO_ENABLED: "0", LAB_DATAPATH: system, KERNEL_VM_ENV: CI LAB_DATAPATH, KERNEL_VM_TIMEOUT: "900"}
    vars:
      # Emulation is slow, so only those isolation tests run that depend on the datapath's conntrack and devices.
      ISOLATION: Fragments|AReusedAddress|ADeviceThatTakes/after_a_start|OneApply/a_port_leaves_a_group_that_gains
    cmds:
      - scripts/install-packages kernel
      - go test -c -trimpath -tags kernel -o bin/kernel.test ./test/kernel
      - go test -c -trimpath -o bin/isolation.test ./test/isolation
      - >-
        scripts/kernel-vm sh -c 'modprobe -a openvswitch vport-vxlan vport-gre vport-geneve ip6_gre &&
        bin/kernel.test -test.v "$@" && bin/isolation.test -test.v -test.run "{{.ISOLATION}}" "$@"' - {{.CLI_ARGS}}

  test:qemu:
    desc: Migrate a real QEMU guest between hosts under traffic
    env: {CGO_ENABLED: "0", GUEST_IMAGE: "{{.ROOT_DIR}}/bin/guest"}
    cmds:
      - scripts/install-packages kernel
      - scripts/guest-image "$GUEST_IMAGE"
      - go test -trimpath -count=1 -v -tags qemu -run RealGuest ./test/migration {{.CLI_ARGS}}

  test:upgrade:
    desc: Upgrade hosts from the released commit under traffic, and roll them back
    env: {CGO_ENABLED: "0", OVSAGENTD_RELEASED: "{{.ROOT_DIR}}/bin/released/ovsagentd"}
    cmds:
      - scripts/install-packages test history
      - scripts/in-release go build -trimpath -o "$OVSAGENTD_RELEASED" ./cmd/ovsagentd
      - go test -trimpath -count=1 -tags upgrade ./test/upgrade {{.CLI_ARGS}}
      - go test -trimpath -count=1 -tags upgrade -run ReleasedHost ./test/reuse ./test/migration

  test:limits:
    desc: Run the tests that fill a host to a limit
    env: {CGO_ENABLED: "0"}
    cmds:
      - scripts/install-packages test
      - go test -trimpath -count=1 -p 1 -timeout 15m -tags limits -run '^TestAtTheLimit' ./test/e2e ./test/isolation {{.CLI_ARGS}}

  test:model:
    desc: Play 300 random histories against the agent (./task test:model -- -rapid.seed=N repeats a failure)
    cmds:
      - scripts/install-packages test
      - go test -count=1 -v -timeout 2h ./test/model -rapid.checks=300 -rapid.steps=60 -rapid.seed=0 {{.CLI_ARGS}}

  soak:
    desc: Plug and unplug 10,000 ports and show that nothing grows (./task soak -- -cycles=1000)
    cmds:
      - scripts/install-packages test
      - go test -count=1 -v -timeout 2h -tags soak ./test/soak {{.CLI_ARGS}}

  bench:
    desc: Measure beside OVN and Neutron's agent into dist/bench, in about 40 minutes (./task bench -- -h)
    interactive: true
    env: {CGO_ENABLED: "0"}
    vars:
      VERSION:
        sh: git describe --tags --always --dirty 2>/dev/null || echo unknown
    cmds:
      - scripts/install-packages bench
      - go build -trimpath -ldflags '-s -w -X github.com/ovsagentd/ovsagentd/internal/cli.version={{.VERSION}}' -o bin/release/ovsagentd ./cmd/ovsagentd
      - go build -trimpath -o bin/bench ./test/bench
      - bin/bench {{.CLI_ARGS}}

  lint:
    desc: Run go vet, golangci-lint and shellcheck
    env: {CGO_ENABLED: "0"}
    cmds:
      - scripts/install-packages lint
      - scripts/install-tool golangci-lint
      - go vet -trimpath -tags neutron,kernel,qemu,soak,limits,upgrade,image ./...
      - GOFLAGS="$(go env GOFLAGS) -trimpath" bin/golangci-lint run
      - scripts/shellcheck-all

  api:
    desc: Check that the Go API under pkg/ is compatible with the released commit's
    cmds:
      - scripts/install-packages history
      - scripts/install-tool apidiff
      - scripts/check-api

  generate:
    desc: Regenerate the committed eBPF objects
    cmds:
      - scripts/install-packages generate
      - scripts/install-tool bpf2go
      - go generate ./...

  package:
    desc: Build a static binary, a .deb, an .rpm and an OCI image into dist/
    cmds:
      - scripts/install-tool nfpm
      - packaging/build.sh

  package:verify:
    desc: Check the packages and go install outside the checkout, down to their demo
    cmds:
      - scripts/install-packages demo verify
      - task: package
      - packaging/verify.sh
      - CGO_ENABLED=0 go test -trimpath -count=1 -tags image ./test/image
