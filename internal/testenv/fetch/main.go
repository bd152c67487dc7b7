// Command fetch installs what the tests need, so that no test waits for a download.
//
//	fetch            both engines, lavapipe and Python
//	fetch BUILD      that llama.cpp build (a number, pinned or old); prints its prefix
//	fetch lavapipe   lavapipe; prints its settings, one NAME=VALUE a line
//	fetch python     Python with pyarrow, polars, numpy, mypy and ruff; prints its path
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

var errUsage = errors.New("usage: fetch [BUILD | pinned | old | lavapipe | python]")

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "fetch:", err)
		os.Exit(2)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	switch len(args) {
	case 0:
		for _, what := range []string{"pinned", "old", "lavapipe", "python"} {
			if _, err := fetch(ctx, what); err != nil {
				return err
			}
		}
		return nil
	case 1:
		answer, err := fetch(ctx, args[0])
		if err == nil {
			fmt.Println(answer)
		}
		return err
	}
	return errUsage
}

func fetch(ctx context.Context, what string) (string, error) {
	build, err := strconv.Atoi(what)
	switch {
	case what == "python":
		return testenv.FetchPython(ctx)
	case what == "lavapipe":
		env, err := testenv.FetchLavapipe(ctx)
		return strings.Join(env, "\n"), err
	case what == "pinned":
		build = testenv.Pinned
	case what == "old":
		build = testenv.Old
	case err != nil:
		return "", errUsage
	}
	e, err := testenv.FetchEngine(ctx, build)
	return filepath.Dir(e.Dir), err
}
