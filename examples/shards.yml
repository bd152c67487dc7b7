# Split a corpus among four jobs, join their profiles, and hold the whole to the
# policy. Set the variable RANGEPROF_REPOSITORY to your clone of rangeprof.
name: f16 range, in shards
on: [workflow_dispatch]
permissions:
  contents: read
jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - &checkout
        uses: actions/checkout@v4
        with:
          repository: ${{ vars.RANGEPROF_REPOSITORY }}
          path: .rangeprof
      - &go
        uses: actions/setup-go@v5
        with:
          go-version-file: .rangeprof/go.mod
          cache-dependency-path: .rangeprof/go.sum
      - run: go install -C .rangeprof ./cmd/rangeprof
      # Every shard needs the very same libraries. These jobs all get the pinned llama.cpp.
      - run: rangeprof -hf ggml-org/Qwen3-0.6B-GGUF:Q8_0 --prompt corpus --shard ${{ matrix.shard }}/4 -o shard-${{ matrix.shard }}.arrow
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shard-*.arrow
  gate:
    needs: shard
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - *checkout
      - *go
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: go install -C .rangeprof ./cmd/rangeprof
      # A partial profile is status 2 here, and check then says whether it already fails.
      - run: rangeprof merge -o whole.arrow shard-*.arrow || test -e whole.arrow
      - run: rangeprof check whole.arrow --policy .github/rangeprof.toml
