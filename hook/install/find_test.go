package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLayouts(t *testing.T) {
	debian := "lib/" + multiarch
	for name, c := range map[string]struct {
		files         []string // the first is the library to find
		ggml, plugins string
	}{
		"own folder": {[]string{"libllama.so.0", "libggml.so.0", "libggml-cpu-x64.so"}, ".", "."},
		"build folder": {
			[]string{"bin/libllama.so", "bin/libllama.so.1", "bin/libllama-common.so", "bin/libggml-cpu.so"},
			"bin", "bin",
		},
		"source folder": {
			[]string{"build/bin/libllama.so.1", "build/bin/libllama.so.0", "build/bin/libggml-cpu.so"},
			"build/bin", "build/bin",
		},
		"cmake install": {
			[]string{"lib64/libllama.so", "lib64/libggml.so", "lib64/libggml-base.so", "bin/libggml-cpu-haswell.so"},
			"lib64", "bin",
		},
		"debian": {
			[]string{
				debian + "/llama/libllama.so.0",
				debian + "/libggml.so.0",
				debian + "/ggml/backends0/libggml-cpu-x64.so",
			},
			debian, debian + "/ggml/backends0",
		},
		"homebrew": {
			[]string{
				"lib/libllama.dylib",
				"lib/libllama.0.dylib",
				"lib/libggml.dylib -> ../Cellar/ggml/1/lib/libggml.0.9.11.dylib",
				"Cellar/ggml/1/lib/libggml.0.9.11.dylib",
				"Cellar/ggml/1/libexec/libggml-metal.so",
			},
			"lib", "Cellar/ggml/1/libexec",
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := tree(t, c.files...)
			library := filepath.Join(root, c.files[0])
			for _, dir := range []string{root, filepath.Dir(library) + "/", library} {
				e := find(t, Options{Dir: dir})
				if want := (Engine{Dir: filepath.Dir(library), Library: library, Source: "--llama"}); e != want {
					t.Errorf("got %+v, want %+v", e, want)
				}
				if got, want := e.ggmlDir(), filepath.Join(root, c.ggml); got != want {
					t.Errorf("ggml in %s, want %s", got, want)
				}
				if got, want := e.PluginDirs(), filepath.Join(root, c.plugins); !slices.Equal(got, []string{want}) {
					t.Errorf("plug-ins in %s, want %s", got, want)
				}
			}
		})
	}
}

func TestSearchOrder(t *testing.T) {
	emptyCacheAndPath(t)
	_, err := Find(t.Context(), Options{Offline: true})
	wantText(t, err, "--offline", "--llama")

	flag := tree(t, "libllama.so")
	env := tree(t, "libllama.so")
	cache := tree(t, "llama.cpp-b9222/libllama.so")
	path := tree(t,
		"bin/llama-cli -> ../keg/bin/llama-cli", "keg/bin/llama-cli = #!/bin/sh",
		"keg/lib/libllama.so", "lib/libllama.so")
	o := Options{Offline: true}
	for _, step := range [][4]string{
		{"RANGEPROF_CACHE", cache, "managed", cache + "/llama.cpp-b9222"},
		{"PATH", path + "/bin", "PATH", path + "/keg/lib"},
		{"RANGEPROF_LLAMA", env, "RANGEPROF_LLAMA", env},
	} {
		t.Setenv(step[0], step[1])
		if e := find(t, o); e.Source != step[2] || e.Dir != step[3] {
			t.Errorf("with %s: got %+v", step[0], e)
		}
	}
	o.Dir = flag
	if find(t, o).Dir != flag {
		t.Error("--llama did not come first")
	}
	for dir, want := range map[string]string{
		flag + "/typo":                        "does not exist",
		t.TempDir():                           "no shared libllama",
		tree(t, "lib/libllama.so -> gone"):    "no shared libllama",
		tree(t, "build/src/libllama.a"):       "static",
		tree(t, "model.gguf") + "/model.gguf": "is a file",
	} {
		_, err := Find(t.Context(), Options{Dir: dir})
		wantText(t, err, "--llama", dir, want)
	}
}

// link compiles an empty program or library, for its link table.
func link(t *testing.T, out string, flags ...string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(out), 0o777))
	cc := exec.Command("cc", append([]string{"-o", out, "-Wl,--no-as-needed", "-xc", "-"}, flags...)...)
	cc.Stdin = strings.NewReader("int main(void) { return 0; }")
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("cc: %v\n%s", err, output)
	}
}

// buildFolder links libraries and a program as CMake does, with their folder's full path.
func buildFolder(t *testing.T, tags string) string {
	t.Helper()
	dir := tree(t)
	flags := []string{"-L" + dir, "-Wl,-rpath," + dir + "," + tags}
	link(t, dir+"/libggml.so", "-shared")
	link(t, dir+"/libllama.so", append(flags, "-shared", "-lggml")...)
	link(t, dir+"/llama-server", append(flags, "-lllama")...)
	return dir
}

func TestProgramCopiedOutOfItsBuild(t *testing.T) {
	build := buildFolder(t, "--enable-new-dtags")
	home := tree(t, "bin/other", "lib/libllama.so")
	must(t, os.Rename(build+"/llama-server", home+"/bin/llama-server"))
	emptyCacheAndPath(t)
	t.Setenv("PATH", home+"/bin")
	if e := find(t, Options{Offline: true}); e.Dir != build {
		t.Errorf("got %s, want %s", e.Dir, build)
	}
}

func TestStaticProgram(t *testing.T) {
	prefix := tree(t, "lib/libllama.so") // left by some other build
	link(t, prefix+"/bin/llama-cli")
	t.Setenv("PATH", prefix+"/bin")
	t.Setenv("RANGEPROF_CACHE", tree(t, "llama.cpp-b9222/libllama.so"))
	var log strings.Builder
	if e := find(t, Options{Offline: true, Log: &log}); e.Source != "managed" {
		t.Errorf("got %+v", e)
	}
	wantText(t, log.String(), "static", "-DBUILD_SHARED_LIBS=ON", "managed")
	_, err := Find(t.Context(), Options{Dir: prefix + "/bin"})
	wantText(t, err, "static", "-DBUILD_SHARED_LIBS=ON")
}

func TestStaticLlamaBeforeASharedBuild(t *testing.T) {
	static := tree(t)
	link(t, static+"/llama")
	shared := buildFolder(t, "--enable-new-dtags")
	emptyCacheAndPath(t)
	t.Setenv("PATH", tree(t, "llama = #!/usr/bin/python")+":"+static+":"+shared)
	var log strings.Builder
	if e := find(t, Options{Offline: true, Log: &log}); e.Dir != shared {
		t.Errorf("got %+v", e)
	}
	wantText(t, log.String(), static+`/llama" is a static`, "Using that of \""+shared)
}

func TestCopiedBuildRunsOnItsOwnGGML(t *testing.T) {
	original := buildFolder(t, "--enable-new-dtags")
	copied := tree(t)
	must(t, os.CopyFS(copied, os.DirFS(original)))
	if env := find(t, Options{Dir: original}).Env(); env != nil {
		t.Errorf("a build in place needs %q", env)
	}
	// ldd shows what the system's loader would load.
	loaded := func(e Engine, env []string) string {
		ldd := exec.Command("ldd", e.Library)
		ldd.Env = append(os.Environ(), env...)
		output, err := ldd.Output()
		must(t, err)
		return string(output)
	}
	e := find(t, Options{Dir: copied})
	wantText(t, loaded(e, nil), original+"/libggml.so")
	wantText(t, loaded(e, e.Env()), copied+"/libggml.so")

	t.Setenv(searchPathVariable(), copied)
	e = find(t, Options{Dir: original})
	wantText(t, loaded(e, e.Env()), original+"/libggml.so")

	fixed := tree(t)
	must(t, os.CopyFS(fixed, os.DirFS(buildFolder(t, "--disable-new-dtags"))))
	_, err := Find(t.Context(), Options{Dir: fixed})
	wantText(t, err, "copied build folder")
}

func TestVersion(t *testing.T) {
	config := func(number string) string {
		return "lib/cmake/llama/llama-config.cmake = set(LLAMA_BUILD_COMMIT 3c585b3)\n" +
			"set(LLAMA_BUILD_NUMBER " + number + ")"
	}
	versioned := func(version string, more ...string) []string {
		return append(more, "lib/libllama.so -> libllama.so."+version, "lib/libllama.so."+version)
	}
	const conda = `conda-meta/llama.cpp-9222-cpu_0.json = {"files": ["lib/libllama.so", "lib/libllama.so.0.0.1"]}`
	for name, c := range map[string]struct {
		files []string
		want  string
	}{
		"dylib": {[]string{"libllama.dylib -> libllama.0.0.8770.dylib", "libllama.0.0.8770.dylib"}, "b8770 "},

		"suffix":               {versioned("0.0.8123"), "b8123 "},
		"config":               {versioned("1.0.0", config("10500")), "b10500 3c585b3"},
		"both":                 {versioned("0.0.8123", config("8123")), "b8123 3c585b3"},
		"another's config":     {versioned("0.0.8123", config("7000")), "b8123 "},
		"shallow clone":        {versioned("0.0.1", config("1")), " "},
		"release version":      {versioned("1.0.0"), " "},
		"conda":                {versioned("0.0.1", config("1"), conda), "b9222 "},
		"installed over conda": {versioned("0.0.9300", conda), "b9300 "},
	} {
		if e := find(t, Options{Dir: tree(t, c.files...)}); e.Build+" "+e.Commit != c.want {
			t.Errorf("%s: got %q %q, want %q", name, e.Build, e.Commit, c.want)
		}
	}

	const buildInfo = "int LLAMA_BUILD_NUMBER = 6000;\nchar const *LLAMA_COMMIT = \"4762ad7\";"
	build := tree(t, "common/build-info.cpp = "+buildInfo, "bin/libllama.so")
	if e := find(t, Options{Dir: build}); e.Build != "b6000" || e.Commit != "4762ad7" {
		t.Errorf("build folder: got %+v", e)
	}
	must(t, os.Chtimes(build+"/common/build-info.cpp", time.Time{}, time.Now().Add(time.Hour)))
	if e := find(t, Options{Dir: build}); e.Build != "" || e.Commit != "" {
		t.Errorf("configured again and not built: got %+v", e)
	}
}
