package install

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/rangeprof/rangeprof/internal/machine"
)

// pluginVariable names one more plug-in for ggml to load, by its path.
const pluginVariable = "GGML_BACKEND_PATH"

// extraPlugin gives the plug-in that the engine loads besides those in PluginDirs, or "".
// Ollama keeps each GPU's plug-in in a subfolder, such as cuda_v12, with the libraries that it
// needs, and names one in pluginVariable.
func (e Engine) extraPlugin() string {
	if path := os.Getenv(pluginVariable); path != "" {
		return path
	}
	if filepath.Base(resolved(e.Dir)) != "ollama" {
		return ""
	}
	var found []string
	for _, gpu := range machine.GPUs() {
		for _, backend := range gpuBackends[gpu.Vendor] {
			// In order of name, so the oldest CUDA is first: it runs on the most drivers and GPUs.
			names, _ := fs.Glob(os.DirFS(e.Dir), "*/libggml-"+backend+".so") // the pattern is valid
			for _, name := range names {
				found = append(found, filepath.Join(e.Dir, name))
			}
		}
	}
	for _, path := range found {
		if missingLibrary([]string{e.Dir, filepath.Dir(path)}, path) == "" {
			return path
		}
	}
	if found != nil {
		return found[0] // for WhyNoGPU to explain
	}
	return ""
}

// ollamaOnPath gives the folder of the libllama that the ollama on PATH runs, or "".
func ollamaOnPath() string {
	program, err := exec.LookPath("ollama")
	if err != nil {
		return ""
	}
	library := firstLibrary([]string{ollamaDir(filepath.Dir(filepath.Dir(resolved(program))))}, "llama")
	if library == "" {
		return ""
	}
	return filepath.Dir(library)
}

func ollamaDir(prefix string) string { return filepath.Join(prefix, "lib", "ollama") }
