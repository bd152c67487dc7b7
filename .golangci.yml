version: "2"
run:
  build-tags: [models, gpu, builds, browser, architectures]
  allow-parallel-runners: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, gocognit, lll, misspell, nilerr, nolintlint, revive, unconvert, unparam, usetesting]
  settings:
    gocognit:
      min-complexity: 30
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
