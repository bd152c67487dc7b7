//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"slices"
)

// benchGPU prints a Markdown table of the main job's speed on a GPU, at three widths of batch.
func benchGPU(ctx context.Context, b *bench) error {
	if b.device == "none" {
		fmt.Println("\nGPU: not measured, since the engine has none")
		return nil
	}
	const singleTokens = 256
	fmt.Print("\n| model | batch | no hook, tokens/s | default | `--reduce device` | `--kinds input` ",
		"| x `llama-imatrix` | MiB added |\n|---|--:|--:|--:|--:|--:|--:|--:|\n")
	for _, width := range slices.Compact([]int{b.ubatch, max(1, b.ubatch/4), 1}) {
		narrow := *b
		narrow.ubatch = width
		if width == 1 {
			narrow.tokens = min(b.tokens, singleTokens)
		}
		row := func(w workload) error { return narrow.gpuRow(ctx, w, width == b.ubatch) }
		if err := narrow.eachWorkload(row); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) gpuRow(ctx context.Context, w workload, withImatrix bool) error {
	targets := []target{
		b.noHook(w), b.rangeprof(w, "default"),
		b.rangeprof(w, "--reduce device", "--reduce", "device"), b.rangeprof(w, "--kinds input", "--kinds", "input"),
	}
	if withImatrix {
		targets = append(targets, b.imatrix(w))
	}
	results, err := b.bestRounds(ctx, targets)
	if err != nil {
		return err
	}
	plain, ours := results[0], results[1]
	fmt.Printf("| %s | %d | %.1f ", w.name, b.ubatch, plain.rate())
	for _, r := range results[1:4] {
		fmt.Printf("| %.2f ", r.rate()/plain.rate())
	}
	imatrix := ""
	if withImatrix {
		imatrix = fmt.Sprintf("%.1f", ours.rate()/results[4].rate())
	}
	fmt.Printf("| %s | %d |\n", imatrix, ours.memory-plain.memory)
	return nil
}
