package gguf

import (
	"bytes"
	"errors"
	"slices"
)

// magicLookahead is how many bytes checkMagic wants to see.
const magicLookahead = 256

// checkMagic returns an error unless start is how a GGUF file starts. It names
// the files that most often get mistaken for one.
func checkMagic(start []byte) error {
	startsWith := func(p []byte, prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(p, []byte(prefix)) })
	}
	text := bytes.ToLower(bytes.TrimLeft(start, "\ufeff \t\r\n"))
	switch {
	case startsWith(start, magic), startsWith([]byte(magic), string(start)):
		return nil // a file cut inside the magic is truncated, which the decoder will say
	case startsWith(text, "version https://git-lfs"):
		return errors.New("this is a Git LFS pointer, not a GGUF model; fetch the file itself with git lfs pull")
	case startsWith(text, "<!doctype html", "<html"):
		return errors.New("this is an HTML page, not a GGUF model; download the file itself, not the page about it")
	case startsWith(start[min(len(start), 4):], "\x00\x00\x00\x00{"): // a 64-bit length, then JSON
		return errors.New("this is a safetensors file, not a GGUF model; " +
			"convert it with llama.cpp's convert_hf_to_gguf.py")
	case startsWith(start, "PK\x03\x04"):
		return errors.New("this is a zip archive or PyTorch checkpoint, not a GGUF model; unpack or convert it")
	case startsWith(start, "lmgg", "fmgg", "tjgg"): // ggml, ggmf and ggjt as little-endian words
		return errors.New("this is the older GGML format, not a GGUF model; convert the model again")
	case startsWith(start, "ARROW1"):
		return errors.New("this is an Arrow file, not a GGUF model; read a profile with rangeprof report")
	}
	return errors.New("this is not a GGUF model, which would start with the letters GGUF; name a .gguf file")
}
