GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
ACTIONLINT := github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
FETCH := go run ./internal/testenv/fetch
# go test, failing also if a test was skipped.
TEST := go run ./internal/testenv/strict

.PHONY: build dist bundle test test-architectures test-browser test-builds test-faults fuzz test-gpu test-models bench lint

# attach loads its library and shim from beside the binary, if they are no older.
build:
	go build -buildvcs=auto -o build/ ./cmd/rangeprof
ifeq ($(shell go env GOOS CGO_ENABLED),linux 1)
	go build -buildvcs=auto -buildmode=c-shared -o build/librangeprof.so ./cmd/librangeprof && rm -f build/librangeprof.h
	$(CC) -O2 -shared -fPIC -pthread -o build/librangeprof-shim.so cmd/librangeprof/shim/*.c -ldl
endif

dist: build
	packaging/dist

# build/bundle: the device tests and the benchmark, for a machine with a GPU, but no Go and no network.
bundle:
	packaging/bundle/make

test:
	$(FETCH)
	$(TEST) -timeout 30m ./...

# The HTML pages in headless Chromium, which must be on PATH. Such a test has Browser in its name.
test-browser:
	$(TEST) -tags browser -run Browser ./internal/survey ./internal/render ./reports ./internal/testenv/browser

# Every llama.cpp that conda-forge has. It installs some gigabytes.
test-builds:
	$(TEST) -tags builds -timeout 60m -run EveryBuild ./internal/llama ./internal/attach

# Every test model of the newest llama.cpp that PyPI has, which it builds once.
# RANGEPROF_TEST_BUILD=/path/to/build tests a build of your own instead.
test-architectures:
	$(TEST) -tags architectures -timeout 120m -count 1 ./test/architectures

# The device tests on this machine's GPU, in place of lavapipe.
test-gpu:
	$(FETCH)
	$(TEST) -timeout 30m -tags gpu ./...

# Kills, full disks and the like, at random moments.
test-faults:
	$(TEST) -timeout 60m -count 1 ./test/faults -trials 1000

# What a fuzzer finds goes into test/fuzz/testdata, where make test runs it.
FUZZTIME := 1m
fuzz:
	for f in $$(go test -list Fuzz ./test/fuzz | grep ^Fuzz); do \
		go test -run '^$$' -fuzz "^$$f$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x ./test/fuzz || exit; done

# Real weights from Hugging Face, against PyTorch.
test-models:
	go test -tags models -timeout 60m -count 1 -v ./test/models

# For example: make bench BENCH='-shapes 0.6B -rounds 5'
bench: build
	go run ./internal/bench $(BENCH)

lint:
	go vet -tags architectures,browser,builds,models ./...
	go run $(GOLANGCI_LINT) run
	go run $(ACTIONLINT) .github/workflows/*.yml examples/*.yml
	python=$$($(FETCH) python) && cd test && \
		"$$python" -m ruff check . && "$$python" -m ruff format --diff . && "$$python" -m mypy .
