//go:build linux && cgo

package faults

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

var faults = map[string]func(trial){
	"kill the engine": func(t trial) {
		t.atRandomMoment(func(*exec.Cmd) {
			for _, pid := range t.processes("RANGEPROF_CHILD=") {
				_ = syscall.Kill(pid, t.oneOf(syscall.SIGKILL, syscall.SIGABRT, syscall.SIGSEGV, syscall.SIGTERM))
			}
		})
	},
	"kill rangeprof": func(t trial) {
		t.atRandomMoment(func(cmd *exec.Cmd) {
			signal := t.oneOf(syscall.SIGKILL, syscall.SIGKILL, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			_ = cmd.Process.Signal(signal)
		})
	},
	"make the folder read-only": func(t trial) {
		defer func() { _ = os.Chmod(t.dir, 0o777) }()
		t.atRandomMoment(func(*exec.Cmd) { _ = os.Chmod(t.dir, 0o555) })
	},
	"fill the disk":   fillDisk,
	"close the pipe":  closePipe,
	"cut a download":  cutDownload,
	"start many runs": startMany,
}

func (t trial) oneOf(signals ...syscall.Signal) syscall.Signal {
	return signals[t.random.IntN(len(signals))]
}

// atRandomMoment does something during a run, or perhaps just after its end.
// Every other run is told to replace out.arrow.
func (t trial) atRandomMoment(do func(*exec.Cmd)) {
	cmd := t.command(t.model)
	output := "dense-2.arrow"
	if t.random.IntN(2) == 0 {
		cmd = t.command(t.model, "-o", "out.arrow")
		output = "out.arrow"
	}
	if os.Geteuid() == 0 { // in a namespace of its own, root must obey a folder's mode
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Duration(1.1 * t.random.Float64() * float64(t.duration)))
	do(cmd)
	_ = cmd.Wait()
	t.checkExit(cmd, output)
}

// fillDisk imitates a full disk with a limit on the size of files.
func fillDisk(t trial) {
	cmd := t.command(t.model, "-o", "out.arrow")
	limit := fmt.Sprintf(`ulimit -f %d && exec "$@"`, t.random.IntN(len(t.earlier)/512+20))
	cmd.Path = "/bin/sh"
	cmd.Args = append([]string{"sh", "-c", limit, "sh"}, cmd.Args...)
	_ = cmd.Run()
	t.checkExit(cmd, "out.arrow")
}

func closePipe(t trial) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	r.Close()
	cmd := t.command(t.model, "--verbose")
	cmd.Stdout = w
	if t.random.IntN(2) == 0 {
		cmd.Stderr = w
	}
	_ = cmd.Run()
	status := cmd.ProcessState.ExitCode()
	if status != 2 || t.rows(filepath.Join(t.dir, "dense-2.arrow")) != t.columns {
		t.Errorf("exit status %d, or the profile is not whole", status)
	}
}

// cutDownload serves the model on loopback, cut short the first time.
func cutDownload(t trial) {
	model, err := os.ReadFile(t.model)
	if err != nil {
		t.Fatal(err)
	}
	commit := strings.Repeat("a", 40)
	cut := t.random.IntN(len(model))
	var whole atomic.Bool
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/refs"):
			fmt.Fprintf(w, `{"branches": [{"name": "main", "targetCommit": %q}]}`, commit)
		case strings.Contains(r.URL.Path, "/tree/"):
			fmt.Fprintf(w, `[{"type": "file", "path": "m-F32.gguf", "size": %d, "oid": %q, "lfs": {"oid": "%x"}}]`,
				len(model), commit, sha256.Sum256(model))
		case whole.Load():
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(model))
		case r.Header.Get("Range") != "" || cut == 0: // the second run is the one to resume
			w.WriteHeader(http.StatusGone)
		default:
			_, _ = w.Write(model[:cut])
		}
	}))
	defer hub.Close()
	cache := t.TempDir()
	for _, want := range []int{2, 0} {
		cmd := t.command("-hf", "owner/model", "-o", "out.arrow")
		cmd.Env = append(cmd.Env, "MODEL_ENDPOINT="+hub.URL, "LLAMA_CACHE="+cache, "HF_TOKEN=")
		_ = cmd.Run()
		if cmd.ProcessState.ExitCode() != want {
			t.Errorf("exit status %d, want %d:\n%s", cmd.ProcessState.ExitCode(), want, cmd.Stderr)
		}
		t.checkExit(cmd, "out.arrow")
		whole.Store(true)
	}
}

func startMany(t trial) {
	var runs []*exec.Cmd
	for i := range 6 {
		cmd := t.command(t.model)
		if i < 2 {
			cmd = t.command(t.model, "-o", "out.arrow")
		}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		runs = append(runs, cmd)
	}
	for _, cmd := range runs {
		if err := cmd.Wait(); err != nil {
			t.Errorf("%v\n%s", err, cmd.Stderr)
		}
	}
	for n := 2; n <= 5; n++ {
		name := fmt.Sprintf("dense-%d.arrow", n)
		if t.rows(filepath.Join(t.dir, name)) != t.columns {
			t.Errorf("%s is not whole", name)
		}
	}
}
