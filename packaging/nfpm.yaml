# packaging/dist stages the files, and sets the variables.
name: rangeprof
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
section: devel
priority: optional
maintainer: The rangeprof authors
license: MIT
description: |-
  find out whether a model's activations fit f16
  rangeprof runs a GGUF model in your own llama.cpp, records the largest
  magnitude of every activation column, and holds their range to f16's window.
depends:
  - libc6 (>= ${GLIBC})
recommends:
  - libvulkan1
contents:
  - src: build/dist/usr
    dst: /usr
    type: tree
