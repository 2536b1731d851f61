version: "2"

run:
  build-tags: [neutron, kernel, soak, limits, upgrade]
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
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
