version: "3"

# Each task installs what it lacks: Debian packages by scripts/install-packages, Go tools by scripts/install-tool.

tasks:
  default:
    silent: true
    cmd: "{{.TASK_EXE}} --list --sort none"

  build:
    desc: Build bin/ovsagentd
    env: {CGO_ENABLED: "0"}
    cmd: go build -o bin/ovsagentd ./cmd/ovsagentd

  demo:
    desc: Tour a throw-away cloud of two hosts (./task demo -- --shell keeps it up)
    interactive: true
    silent: true
    cmds:
      - scripts/install-packages demo
      - task: build
      - bin/ovsagentd demo {{.CLI_ARGS}}

  test:
    desc: Run the tests under the race detector (./task test -- -run Demo ./internal/demo)
    cmds:
      - scripts/install-packages test
      - go test -race -timeout 15m {{.CLI_ARGS | default "./..."}}

  test:neutron:
    desc: Run the tests that need RabbitMQ and neutron-server
    vars:
      PACKAGES:
        sh: grep -rlE --include='*_test.go' '^//go:build neutron' . | xargs dirname | sort -u | xargs
    cmds:
      - scripts/install-packages neutron
      - go test -race -tags neutron -timeout 20m {{.CLI_ARGS | default .PACKAGES}}

  lint:
    desc: Run go vet, golangci-lint and shellcheck
    cmds:
      - scripts/install-packages lint
      - scripts/install-tool golangci-lint
      - go vet -tags neutron,kernel,soak ./...
      - bin/golangci-lint run
      - scripts/shellcheck-all

  generate:
    desc: Regenerate the committed eBPF objects
    cmds:
      - scripts/install-packages generate
      - scripts/install-tool bpf2go
      - go generate ./...

  package:
    desc: Build a static binary, a .deb and an .rpm into dist/
    cmds:
      - scripts/install-tool nfpm
      - packaging/build.sh

  package:verify:
    desc: Check the packages and go install outside the checkout, down to their demo
    cmds:
      - scripts/install-packages demo verify
      - task: package
      - packaging/verify.sh
