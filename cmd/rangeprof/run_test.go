//go:build cgo && unix

package main

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// writeModels writes the models that the scripts run, and the demo's prompt.
func writeModels(dir string) error {
	split := synth.MoE()
	split.Shards = 2
	for name, spec := range map[string]synth.Spec{"dense": synth.Dense(), "demo": synth.Demo(), "moe": split} {
		if err := spec.Write(filepath.Join(dir, name+".gguf")); err != nil {
			return err
		}
	}
	if err := synth.Adapted().WriteAdapter(filepath.Join(dir, "adapter.gguf")); err != nil {
		return err
	}
	dense, err := os.ReadFile(filepath.Join(dir, "dense.gguf"))
	if err != nil {
		return err
	}
	for name, data := range map[string][]byte{
		"cut.gguf": dense[:len(dense)/2], "alien.gguf": bytes.ReplaceAll(dense, []byte("llama"), []byte("alien")),
		"demo.txt": []byte(synth.DemoPrompt), "binary.txt": {1, 0, 2, 0xff}, "empty.txt": nil,
		"windows.txt": []byte("\ufeffone line\r\nand another\r\n"),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o666); err != nil {
			return err
		}
	}
	return nil
}

// engineScripts runs a folder of scripts with the pinned engine and the models
// of writeModels. The command usegpu gives the engine a device.
func engineScripts(t *testing.T, dir string) {
	t.Helper()
	engine := testenv.Engine(t, testenv.Pinned)
	gpu := testenv.GPU(t)
	nowhere := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(nowhere.Close)
	home, _ := os.UserCacheDir() // for Mesa's compiled shaders
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":       scriptExits,
			"writeimages": scriptWriteImages,
			"usegpu": func(ts *testscript.TestScript, _ bool, _ []string) {
				for _, setting := range gpu {
					name, value, _ := strings.Cut(setting, "=")
					ts.Setenv(name, value)
				}
			},
		},
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "RANGEPROF_LLAMA="+engine.Dir, "RANGEPROF_CACHE="+t.TempDir(),
				"XDG_CACHE_HOME="+home,
				"RANGEPROF_RELEASE_API="+nowhere.URL, "HF_ENDPOINT="+nowhere.URL,
				"HF_HUB_CACHE="+t.TempDir(), "LLAMA_CACHE="+t.TempDir())
			return writeModels(env.WorkDir)
		},
	})
}

func TestRun(t *testing.T) { engineScripts(t, "testdata/run") }

// startLongRun starts a run in a group of its own, as a shell would, and returns
// once it has saved columns.
func startLongRun(t *testing.T) (cmd *exec.Cmd, stderr *strings.Builder) {
	t.Helper()
	cmd = exec.Command("rangeprof", "dense.gguf", "-f", "-", "-ub", "4", "-t", "1", "-o", "out.arrow")
	stderr = &strings.Builder{}
	cmd.Dir = t.TempDir()
	cmd.Stdin = strings.NewReader(strings.Repeat(synth.DemoPrompt, 5000))
	cmd.Stderr = stderr
	cmd.Env = append(os.Environ(), "RANGEPROF_LLAMA="+testenv.Engine(t, testenv.Pinned).Dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := writeModels(cmd.Dir); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	eventually(t, "the spool to have columns", func() bool {
		p, err := profile.Open(filepath.Join(cmd.Dir, "out.arrow.spool"))
		if err != nil {
			return false
		}
		defer p.Close()
		return slices.ContainsFunc(p.Run.Sites, func(s profile.Site) bool {
			return s.Name == "output" && s.Columns[profile.Input] > 0
		})
	})
	return cmd, stderr
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// engineEnds returns a function that waits for the engine of a run to be gone.
func engineEnds(t *testing.T, cmd *exec.Cmd) (wait func()) {
	t.Helper()
	var pid []byte
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", cmd.Process.Pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		pid = append(pid, bytes.TrimSpace(text)...)
	}
	if len(pid) == 0 {
		t.Fatal("the run has no child")
	}
	return func() {
		eventually(t, "the engine to end", func() bool {
			_, err := os.Readlink("/proc/" + string(pid) + "/exe") // a zombie has none
			return err != nil
		})
	}
}

func wantNoPass(t *testing.T, path string) {
	t.Helper()
	out, err := exec.Command("rangeprof", "report", path).CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("ffn_down")) {
		t.Errorf("report: %v\n%s", err, out)
	}
	check := exec.Command("rangeprof", "check", path)
	out, _ = check.CombinedOutput()
	if check.ProcessState.ExitCode() != exitUnjudged {
		t.Errorf("check exits %d:\n%s", check.ProcessState.ExitCode(), out)
	}
}

func TestCtrlCSavesAPartialProfile(t *testing.T) {
	cmd, stderr := startLongRun(t)
	wait := engineEnds(t, cmd)
	if err := syscall.Kill(-cmd.Process.Pid, syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	_ = cmd.Wait()
	wait()
	got := stderr.String()
	if cmd.ProcessState.ExitCode() != exitUnjudged || strings.Count(got, "\n") != 1 ||
		!strings.HasPrefix(got, "rangeprof: interrupted") {
		t.Errorf("status %d: %s", cmd.ProcessState.ExitCode(), got)
	}
	if left, _ := filepath.Glob(cmd.Dir + "/*.spool"); left != nil {
		t.Errorf("left %v", left)
	}
	wantNoPass(t, filepath.Join(cmd.Dir, "out.arrow"))
}

func TestKillLeavesASpoolAndNoEngine(t *testing.T) {
	cmd, _ := startLongRun(t)
	wait := engineEnds(t, cmd)
	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = cmd.Wait()
	wait()
	if _, err := os.Stat(filepath.Join(cmd.Dir, "out.arrow")); err == nil {
		t.Error("there is a profile")
	}
	wantNoPass(t, filepath.Join(cmd.Dir, "out.arrow.spool"))
}

func TestSettingsKeepNoSecrets(t *testing.T) {
	got := publicSettings([]string{
		"HOME=/home/a", "GGML_VK_VISIBLE_DEVICES=0,1", "GGML_CUDA_FORCE_MMQ=on", "GGML_BACKEND_PATH=/home/a/b.so",
		"GGML_RPC_SECRET=hunter2", "GGML_PEER=10.0.0.1", "GGML_OTHER=gpu.example.com",
	})
	want := map[string]string{
		"GGML_VK_VISIBLE_DEVICES": "0,1", "GGML_CUDA_FORCE_MMQ": "on", "GGML_BACKEND_PATH": "(hidden)",
		"GGML_RPC_SECRET": "(hidden)", "GGML_PEER": "(hidden)", "GGML_OTHER": "(hidden)",
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestModelNameKeepsNoFolder(t *testing.T) {
	for name, want := range map[string]string{
		"Qwen3 0.6B": "Qwen3 0.6B", "owner/model": "owner/model", "/home/a/model/": "model",
		`C:\a\model`: "model", "a/b/model": "model",
	} {
		if got := withoutFolder(name); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestAFilesCacheScalesAreRecorded(t *testing.T) {
	for scale, want := range map[string]bool{
		"blk.0.attn_k.k_scale": true, "blk.2.attn_v.v_scale": true, "blk.0.attn_k.input_scale": false,
	} {
		model := &gguf.Model{Files: []string{"m.gguf"}, Tensors: []gguf.Tensor{{Name: scale}}}
		if got := describeModel(model).CacheScales; got != want {
			t.Errorf("%s: got %v", scale, got)
		}
	}
}
