version: "2"

run:
  build-tags: [neutron, kernel, qemu, soak, limits, upgrade, image]
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - godox
    - gosec
    - intrange
    - misspell
    - nilerr
    - nilnesserr
    - nilnil
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
    - zerologlint
  settings:
    depguard:
      rules:
        graph:
          files: ["**/internal/graph/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovsagentd/ovsagentd/internal/small
            - github.com/ovsagentd/ovsagentd/pkg/events
          deny:
            - {pkg: github.com/ovsagentd/ovsagentd, desc: imports point down; see docs/contributing/architecture.md}
        pipeline:
          files: ["**/internal/pipeline/**", "**/internal/stored/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovsagentd/ovsagentd/internal/ipproto
            - github.com/ovsagentd/ovsagentd/internal/pipeline
            - github.com/ovsagentd/ovsagentd/pkg/flows
            - github.com/ovsagentd/ovsagentd/pkg/monitor
            - github.com/ovsagentd/ovsagentd/pkg/transport$
          deny:
            - {pkg: github.com/ovsagentd/ovsagentd, desc: imports point down; see docs/contributing/architecture.md}
        wish:
          files: ["**/internal/wish/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovsagentd/ovsagentd/internal/graph
            - github.com/ovsagentd/ovsagentd/internal/ovsdb
            - github.com/ovsagentd/ovsagentd/internal/pipeline
            - github.com/ovsagentd/ovsagentd/internal/stored
            - github.com/ovsagentd/ovsagentd/pkg/events
            - github.com/ovsagentd/ovsagentd/pkg/flows
            - github.com/ovsagentd/ovsagentd/pkg/monitor
            - github.com/ovsagentd/ovsagentd/pkg/transport$
          deny:
            - {pkg: github.com/ovsagentd/ovsagentd, desc: imports point down; see docs/contributing/architecture.md}
        features:
          files: ["**/internal/feature/*/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovsagentd/ovsagentd/internal/dhcp
            - github.com/ovsagentd/ovsagentd/internal/graph
            - github.com/ovsagentd/ovsagentd/internal/guest
            - github.com/ovsagentd/ovsagentd/internal/inet
            - github.com/ovsagentd/ovsagentd/internal/ipproto
            - github.com/ovsagentd/ovsagentd/internal/ovsdb
            - github.com/ovsagentd/ovsagentd/internal/pipeline
            - github.com/ovsagentd/ovsagentd/internal/stored
            - github.com/ovsagentd/ovsagentd/internal/wish
            - github.com/ovsagentd/ovsagentd/pkg/events
            - github.com/ovsagentd/ovsagentd/pkg/flows
            - github.com/ovsagentd/ovsagentd/pkg/monitor
            - github.com/ovsagentd/ovsagentd/pkg/transport$
          deny:
            - {pkg: github.com/ovsagentd/ovsagentd, desc: a feature meets the others only in wish and pipeline}
            - {pkg: context, desc: a feature does no I/O}
            - {pkg: os, desc: a feature does no I/O}
            - {pkg: net$, desc: a feature does no I/O}
        drive:
          files: ["**/internal/drive/*.go", "!$test"]
          deny:
            - {pkg: github.com/ovsagentd/ovsagentd/internal/feature, desc: the driver knows no feature}
            - {pkg: github.com/ovsagentd/ovsagentd/pkg/reconcile, desc: imports point down; see docs/contributing/architecture.md}
    gosec:
      excludes:
        - G104 # errcheck reports unchecked errors.
        - G115 # Wire formats narrow integers on purpose.
        - G204 # Programs are started without a shell.
        - G301 # Directories such as /run/netns are meant to be readable.
        - G304 # Users name the files to read.
    nolintlint:
      allow-unused: true
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: (_test\.go$|^test/|^internal/lab/)
        linters: [gosec]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ovsagentd/ovsagentd]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
