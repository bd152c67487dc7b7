//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"time"
)

// benchStart times whole processes on a prompt of 20 tokens, where what counts
// is what rangeprof adds before and after the engine's own work.
func benchStart(ctx context.Context, b *bench) error {
	short := *b
	short.tokens = 20
	short.rounds = 3 * b.rounds
	fmt.Println()
	for _, shape := range b.shapes {
		w, err := short.workload(shape)
		if err != nil {
			return err
		}
		targets := []target{startToExit(short.noHook(w)), startToExit(short.rangeprof(w, "rangeprof"))}
		results, err := short.bestRounds(ctx, targets)
		if err != nil {
			return err
		}
		plain := results[0].Work
		ours := results[1].Work
		fmt.Printf("%s, %d tokens, from start to exit: no hook %d ms, rangeprof %d ms, which adds %d ms\n",
			shape, results[1].Tokens, plain.Milliseconds(), ours.Milliseconds(), (ours - plain).Milliseconds())
	}
	return nil
}

// startToExit counts all of a target's time as work.
func startToExit(c target) target {
	return target{c.name, func(ctx context.Context) (result, error) {
		began := time.Now()
		r, err := c.run(ctx)
		r.Work = time.Since(began)
		return r, err
	}}
}
