//go:build models

package models

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// A server is llama-server, on loopback.
type server struct{ url string }

func startServer(t *testing.T, model string) server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	port := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	must(t, listener.Close())
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, testenv.Pinned, "llama-server"),
		"-m", model, "--host", "127.0.0.1", "--port", port, "--device", "none", "-t", "1", "-c", "512", "--no-warmup")
	must(t, cmd.Start())
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	s := server{"http://127.0.0.1:" + port}
	for s.post("/tokenize", map[string]any{"content": "a"}, new(any)) != nil {
		select {
		case err := <-ended:
			t.Fatalf("%s: %v", cmd, err)
		case <-time.After(200 * time.Millisecond):
		}
	}
	t.Cleanup(func() { <-ended })
	return s
}

func (s server) post(path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	response, err := http.Post(s.url+path, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

// tokens returns those that the server would run for a chat's request, or for a text.
func (s server) tokens(t *testing.T, request string) []int32 {
	t.Helper()
	text := struct{ Prompt string }{request}
	if json.Valid([]byte(request)) {
		must(t, s.post("/apply-template", json.RawMessage(request), &text))
	}
	var reply struct{ Tokens []int32 }
	must(t, s.post("/tokenize", map[string]any{"content": text.Prompt, "add_special": true}, &reply))
	return reply.Tokens
}

// scan profiles a model, and calls f for each block of inputs and results.
func scan(t *testing.T, rangeprof string, args []string, f func(site string, b *profile.Block)) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "profile.arrow")
	run(t, rangeprof, append(args, "--device", "none", "--kinds", "input,output", "--keep-tokens", "-o", path)...)
	p, err := profile.Open(path)
	must(t, err)
	defer p.Close()
	must(t, p.Scan(t.Context(), func(b *profile.Block) error {
		f(p.Run.Sites[b.Site].Name, b)
		return nil
	}))
}

func TestTokensAreLlamaServers(t *testing.T) {
	_, model := newPythonEnv(t).convert(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)
	s := startServer(t, model)
	const (
		system    = `{"role": "system", "content": "Answer in knots."}`
		user      = `{"role": "user", "content": "Is the caf\u00e9 open?"}`
		assistant = `{"role": "assistant", "content": "Until the ebb."}`
		parts     = `{"role": "user", "content": [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]}`
		tools     = `[{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]`
	)
	// Each has a file's content, and what the server is sent for it if that differs.
	cases := [][2]string{
		{`{"messages": [` + user + `]}`},
		{"{\n\"model\": \"any\",\n\"messages\": [\n" + parts + "\n],\n\"temperature\": 0\n}"},
		{`{"messages": [` + user + `], "tools": ` + tools + `}`},
		{`{"messages": [{"role": "developer", "content": "Be brief."}, ` + user + `]}`},
		{`[{"text": "Caf\u00e9 at six"}]`, "Café at six"},
		{`{"system": "Answer in knots.", "messages": [` + user + `]}`, `{"messages": [` + system + `, ` + user + `]}`},
		{
			`[{"conversations": [{"from": "human", "value": "Is the café open?"}, ` +
				`{"from": "gpt", "value": "Until the ebb."}]}]`,
			`{"messages": [` + user + `, ` + assistant + `]}`,
		},
	}
	folder := t.TempDir()
	for i, c := range cases {
		must(t, os.WriteFile(filepath.Join(folder, fmt.Sprint(i, ".json")), []byte(c[0]), 0o666))
	}
	got := make([][]int32, len(cases))
	scan(t, testenv.Binary(t), []string{model, "--prompt", folder, "-t", "1"}, func(site string, b *profile.Block) {
		if site == "blk.0.ffn_down" && b.Kind == profile.Input {
			got[b.Prompt] = append(got[b.Prompt], b.Token...)
		}
	})
	for i, c := range cases {
		if want := s.tokens(t, cmp.Or(c[1], c[0])); !slices.Equal(got[i], want) {
			t.Errorf("%s\ngives %v,\nand llama-server %v", c[0], got[i], want)
		}
	}
}

// The known peaks are those of the prompts on which PyTorch agrees.
func TestTheBuiltInTextFindsKnownPeaks(t *testing.T) {
	w := newPythonEnv(t)
	rangeprof := testenv.Binary(t)
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)
	peaks := func(args ...string) map[profile.Kind]float64 {
		largest := map[profile.Kind]float64{}
		scan(t, rangeprof, args, func(_ string, b *profile.Block) {
			largest[b.Kind] = max(largest[b.Kind], float64(slices.Max(b.MaxAbs)))
		})
		return largest
	}
	for repo, prompt := range map[string]string{
		"HuggingFaceTB/SmolLM2-135M-Instruct": "prompt.txt", "google/flan-t5-base": "translate.txt",
	} {
		_, model := w.convert(t, repo)
		known := peaks(model, "--prompt", prompt)
		found := peaks(model)
		t.Logf("%s: the built-in text reaches %v, and %s %v", repo, found, prompt, known)
		for _, kind := range []profile.Kind{profile.Input, profile.Output} {
			if !(math.Abs(math.Log2(found[kind]/known[kind])) <= 1) {
				t.Errorf("the %s is not within a factor of 2", kind)
			}
		}
	}
}
