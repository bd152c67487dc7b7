// Command strict is go test, except that a skipped test fails it too.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

func main() {
	cmd := exec.Command("go", append([]string{"test", "-json"}, os.Args[1:]...)...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		err = errors.Join(printResults(events, os.Stdout), cmd.Wait())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "go test:", err)
		os.Exit(1)
	}
}

// printResults prints what go test would without -v, and the output of skipped tests.
func printResults(events io.Reader, w io.Writer) error {
	type test struct{ Package, Test string }
	output := map[test]string{}
	counts := map[string]int{}
	for in := json.NewDecoder(events); in.More(); {
		var e struct {
			test
			Action, Output string
		}
		if err := in.Decode(&e); err != nil {
			_, _ = io.Copy(w, events)
			return err
		}
		switch {
		case e.Test == "" && e.Action == "fail": // a panic or a timeout leaves tests with no result
			for t, text := range output {
				if t.Package == e.Package {
					fmt.Fprint(w, text)
				}
			}
		case e.Test == "" && e.Output != "PASS\n":
			fmt.Fprint(w, e.Output)
		case e.Action == "output":
			output[e.test] += e.Output
		case e.Action == "fail" || e.Action == "skip":
			fmt.Fprint(w, output[e.test])
			fallthrough
		case e.Action == "pass":
			counts[e.Action]++
			delete(output, e.test)
		}
	}
	fmt.Fprintf(w, "%d passed, %d failed, %d skipped\n", counts["pass"], counts["fail"], counts["skip"])
	if counts["skip"] > 0 || counts["pass"] == 0 {
		return errors.New("a test was skipped, or none ran")
	}
	return nil
}
