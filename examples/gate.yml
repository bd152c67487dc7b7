# For a llama.cpp repository: profile a model on each commit's own build, and
# hold it to the policy. It uses no secret or variable and writes nothing to the
# repository, so it also runs on a pull request from a fork.
name: f16 range
on: [pull_request]
permissions:
  contents: read
jobs:
  range:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # llama.cpp counts commits for its build number
          persist-credentials: false
      - uses: actions/checkout@v7
        with:
          repository: rangeprof/rangeprof # or your clone; add a ref to pin it
          path: .rangeprof
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version-file: .rangeprof/go.mod
          cache-dependency-path: .rangeprof/go.sum
      - name: Build
        run: |
          sudo apt-get update
          sudo apt-get install -y libvulkan-dev glslc spirv-headers mesa-vulkan-drivers
          go install -C .rangeprof ./cmd/rangeprof
          cmake -B build -DBUILD_SHARED_LIBS=ON -DGGML_VULKAN=ON
          cmake --build build --parallel "$(nproc)" --target llama
      - name: Probe the kernels
        # A profile stays green if the prescale is reverted; this does not. Name the device
        # whose kernels you prescale, and every type that they take. The step must fail
        # without your patch, as it does on stock Vulkan. The CPU would not do: its quantized
        # kernels never narrow to f16, and cover the window with no prescale.
        run: rangeprof probe backend --llama build --device Vulkan0 --ops dense,routed --types f16,q8_0,q4_K --expect-prescale 2^-6
        env:
          # The runner has no GPU, so this uses Mesa's lavapipe, which ggml takes only
          # if asked. Its cooperative matrices give wrong results.
          GGML_VK_VISIBLE_DEVICES: "0"
          GGML_VK_DISABLE_COOPMAT: "1"
      - name: Profile
        # Status 1 is NaN or inf, which the next step reports in full.
        run: rangeprof -hf ggml-org/Qwen3-0.6B-GGUF:Q8_0 --prompt README.md --llama build -o qwen.arrow || test $? -eq 1
      - uses: ./.rangeprof
        with:
          profiles: "*.arrow"
          policy: .github/rangeprof.toml
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: profiles
          path: "*.arrow"
