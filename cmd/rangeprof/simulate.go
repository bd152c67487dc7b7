//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/probe/devices"
	"github.com/rangeprof/rangeprof/internal/proof"
	proofreport "github.com/rangeprof/rangeprof/internal/proof/report"
	"github.com/rangeprof/rangeprof/internal/proof/run"
	"github.com/rangeprof/rangeprof/kernels"
)

const simulatedPrescales = "f16,2^-6"

func simulateCommand() *cli.Command {
	return &cli.Command{
		Name:      "simulate",
		Usage:     "find what a prescale does to a model's logits, with no kernel written",
		ArgsUsage: "MODEL.gguf",
		Description: `Runs the model with every matmul done by our WebGPU kernel, narrowed as asked, beside a
run with every matmul in f32. Exits 1 if any narrowing gives NaN or inf, or exceeds a limit.

Example:
   rangeprof simulate model.gguf --prompt chat.txt --prescale f16,f16+clamp,2^-6,column`,
		Flags: proofFlags(
			newListFlag("prescale", "narrow as each of `LIST`: "+narrowingUsage+" (default: "+simulatedPrescales+")"),
			newListFlag("sites", "narrow only the sites or roles that match `PATTERNS`, such as blk.2.*,ffn_down"),
			maxKLFlag(), maxNMSEFlag(), adapterFlag(),
			&cli.IntFlag{
				Name: "adapter-memory", Value: kernels.DefaultMemory >> 20, Local: true,
				Usage: "keep up to `MIB` of weights on the adapter, and stream the others",
			},
		),
		Action: simulateModel,
	}
}

func simulateModel(ctx context.Context, cmd *cli.Command) (err error) {
	const mostMemory = 1 << 24 // MiB
	memory := cmd.Int("adapter-memory")
	if memory < 0 || memory > mostMemory {
		return fmt.Errorf("--adapter-memory %d: give a number of MiB from 0 to %d", memory, mostMemory)
	}
	job := run.Simulation{
		Sites: listItems(cmd, "sites"), MaxKL: cmd.Float("max-kl"), MaxNMSE: cmd.Float("max-nmse"),
		Adapter: kernels.Options{Name: cmd.String("adapter"), Memory: max(1, memory<<20)}, // 0 would be the default
	}
	job.Narrowings, err = parseList(cmd, "prescale", devices.ParseNarrowing, simulatedPrescales)
	if err = errors.Join(err, checkProofFlags(cmd)); err != nil {
		return err
	}
	w, err := readWorkload(ctx, cmd)
	if err != nil {
		return err
	}
	if job.Workload, err = w.forProof(cmd); err != nil {
		return err
	}
	return prove(cmd, proofreport.Simulated, func(o run.Options) (*proof.Simulation, error) {
		return run.Simulate(ctx, job, o)
	})
}
