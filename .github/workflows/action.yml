# Tries action.yml on the demo. It is also how actionlint comes to check action.yml.
name: action
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
      - run: go run ./cmd/rangeprof demo -o demo.arrow
      - uses: ./
        with:
          profiles: demo.arrow
          args: --prescale 2^-6
