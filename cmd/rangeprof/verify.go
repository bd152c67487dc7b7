//go:build cgo && unix

package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/proof"
	proofreport "github.com/rangeprof/rangeprof/internal/proof/report"
	"github.com/rangeprof/rangeprof/internal/proof/run"
)

// verifiedBatches reach a backend's kernels for one column, for a few and for many.
const verifiedBatches = "1,8,512"

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		Usage:     "check a backend's matmuls and attention, node by node, against f32",
		ArgsUsage: "MODEL.gguf",
		Description: `Runs the model on your backend, and recomputes every matmul and attention in f32 from
the same inputs. Exits 1 if a site is NaN, clamped, or finite but wrong.

Example:
   rangeprof verify model.gguf --prompt chat.txt --save-case cases`,
		Flags: withoutParallel(proofFlags(
			newListFlag("batches", "run the prompts in batches of each size in `LIST` (default: "+verifiedBatches+")"),
			maxNMSEFlag(),
			&cli.StringFlag{
				Name: "save-case", Local: true, OnlyOnce: true,
				Usage: "save failing matmuls in `DIR`, for probe replay",
			},
		)),
		Action: verifyModel,
	}
}

func verifyModel(ctx context.Context, cmd *cli.Command) (err error) {
	job := run.Verification{MaxNMSE: cmd.Float("max-nmse"), CaseDir: cmd.String("save-case")}
	job.Batches, err = parseList(cmd, "batches", parseCount, verifiedBatches)
	err = errors.Join(err, checkProofFlags(cmd))
	switch {
	case err != nil:
		return err
	case cmd.IsSet("b") || cmd.IsSet("ub"):
		return errors.New("verify runs at several batch sizes; give them with --batches, in place of -b and -ub")
	case cmd.IsSet("save-case") && job.CaseDir == "": // as from an unset shell variable
		return errors.New("--save-case is empty; name a folder, or leave the flag out")
	}
	w, err := readWorkload(ctx, cmd)
	if err != nil {
		return err
	}
	if job.Workload, err = w.forProof(cmd); err != nil {
		return err
	}
	return prove(cmd, proofreport.Verified, func(o run.Options) (*proof.Verification, error) {
		return run.Verify(ctx, job, o)
	})
}
