# Split a corpus among four jobs, join their profiles, and hold the whole to the
# policy.
name: f16 range, in shards
on: [workflow_dispatch]
permissions:
  contents: read
jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - &checkout
        uses: actions/checkout@v7
        with:
          repository: rangeprof/rangeprof # or your clone; add a ref to pin it
          path: .rangeprof
      - &go
        uses: actions/setup-go@v7
        with:
          go-version-file: .rangeprof/go.mod
          cache-dependency-path: .rangeprof/go.sum
      - run: go install -C .rangeprof ./cmd/rangeprof
      # Every shard needs the very same libraries, and the newest build can change between jobs.
      - run: rangeprof engine install b9222
        env:
          GITHUB_TOKEN: ${{ github.token }} # runners share GitHub's limit for requests with none
      - run: rangeprof -hf ggml-org/Qwen3-0.6B-GGUF:Q8_0 --prompt corpus --shard ${{ matrix.shard }}/4 -o shard-${{ matrix.shard }}.arrow
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shard-*.arrow
  gate:
    needs: shard
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - *checkout
      - *go
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: go install -C .rangeprof ./cmd/rangeprof
      # A partial profile is status 2 here, and check then says whether it already fails.
      - run: rangeprof merge -o whole.arrow shard-*.arrow || test -e whole.arrow
      - run: rangeprof check whole.arrow --policy .github/rangeprof.toml
