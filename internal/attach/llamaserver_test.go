//go:build cgo && linux

package attach_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

const (
	clients   = 4
	predicted = 6 // tokens a request
)

type server struct {
	process
	url string
}

// serve starts llama-server under attach, on a free port of the loopback.
func (d *workdir) serve(flags ...string) server {
	d.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	d.must(err)
	port := strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
	d.must(free.Close())
	// The server's own cache of prompts would grow, up to 8 GiB.
	flags = append(flags, "--host", "127.0.0.1", "--port", port)
	flags = append(flags, "-np", strconv.Itoa(clients), "-fit", "off", "--cache-ram", "0")
	s := server{d.start(attached(d.llama("llama-server", flags...), "--prescale", "1")), "http://127.0.0.1:" + port}
	d.eventually("the server to be ready", func() bool {
		response, err := http.Get(s.url + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return s
}

func (s server) complete(prompt string) {
	request, _ := json.Marshal(map[string]any{
		"prompt": prompt, "n_predict": predicted, "temperature": 0, "cache_prompt": false, "ignore_eos": true,
	})
	response, err := http.Post(s.url+"/completion", "application/json", bytes.NewReader(request))
	if err != nil {
		s.d.Error(err)
		return
	}
	response.Body.Close()
	if response.StatusCode != http.StatusOK {
		s.d.Error(response.Status)
	}
}

// ask shares the prompts out among the clients.
func (s server) ask(prompts []string) {
	var all sync.WaitGroup
	for client := range clients {
		all.Go(func() {
			for i := client; i < len(prompts); i += clients {
				s.complete(prompts[i])
			}
		})
	}
	all.Wait()
}

// interrupt is Ctrl-C, which a terminal sends to the whole group.
func (p process) interrupt() process {
	p.d.must(syscall.Kill(-p.Process.Pid, syscall.SIGINT))
	return p
}

// textOnlyModel returns a model that never picks a special token or a byte. The server
// refuses to send text that is not UTF-8.
func textOnlyModel() synth.Spec {
	const unwanted = 5 + 256
	spec := synth.Dense()
	spec.Edit = func(name string, values []float32) {
		if name == "output.weight" {
			clear(values[:unwanted*spec.Width])
		}
	}
	return spec
}

func prompts(n int) (list []string) {
	words := strings.Fields(synth.DemoPrompt)
	for i := range n {
		list = append(list, strings.Join(words[i%17:][:3+i%7], " "))
	}
	return list
}

func TestServerWithFourClients(t *testing.T) {
	// With a cache for each slot, attention has a stream for each.
	for _, flags := range [][]string{{"-fa", "on"}, {"-fa", "off"}, {"-fa", "on", "--kv-unified"}} {
		t.Run(strings.Join(flags, " "), func(t *testing.T) {
			d := cpuWorkdir(t, textOnlyModel())
			s := d.serve(flags...)
			s.ask(prompts(16))
			s.interrupt().exits(0, "exit status 0", "4 warm-up tokens left out", "PASS")

			run := []string{"-n", fmt.Sprint(predicted - 1), flags[0], flags[1], "-np", "1"}
			for _, prompt := range prompts(16) {
				run = append(run, "-p", prompt)
			}
			// The cache is f16, so a sum in another order can move a value by a step of that.
			d.checkSameColumns(d.profile("out.arrow"), d.reference(run...), 1e-2)
		})
	}
}

func TestFirstNaNIsReportedWhileTheProgramRuns(t *testing.T) {
	plant := synth.Plant{Kind: profile.Input, Site: "blk.0.ffn_down", Token: " the", Magnitude: 9.1e4}
	d := cpuWorkdir(t, planted(plant).WithType(gguf.F16))
	input := d.pipe()
	script := []string{"sh", "-c", `"$@" </dev/null; read -r line`, "sh"}
	p := d.start(attached(append(script, d.completion("and the one", "-n", "1")...)), input.r)
	const warning = "rangeprof: first NaN or inf at blk.0.ffn_down on CPU, token 4: its input reaches 9"
	d.eventually("the warning", func() bool { return strings.Contains(d.read("stderr"), warning) })
	fmt.Fprintln(input.w)
	p.exits(1, "It was not recomputed")
	if n := strings.Count(d.read("stderr"), "rangeprof: first NaN"); n != 1 {
		t.Errorf("%d warnings", n)
	}
}

func TestServerWithNoTrafficHasNoProfile(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	s := d.serve()
	d.must(s.Process.Signal(syscall.SIGTERM))
	s.exits(2, "there is no profile of llama-server: it ran only warm-up batches")
	d.checkNoProfile()
}

func TestWarmupsAreRecognizedForAModelNamedInTheEnvironment(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	d.env = []string{"LLAMA_ARG_MODEL=model.gguf"}
	program := slices.Delete(d.completion(text, "--no-mmap"), 1, 3) // -m and its file
	d.start(attached(program)).exits(0, "2 warm-up tokens left out")
}
