package imports

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// windowsFiles lists the module's files that go into rangeprof on Windows.
func windowsFiles(t *testing.T, cgo string) []string {
	t.Helper()
	const format = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.ImportPath}}/{{.}} {{end}}` +
		`{{range .CgoFiles}}{{$.ImportPath}}/{{.}} {{end}}{{end}}`
	list := exec.CommandContext(t.Context(), "go", "list", "-e", "-deps", "-f", format, module+"cmd/rangeprof")
	list.Env = append(list.Environ(), "GOOS=windows", "GOARCH=amd64", "CGO_ENABLED="+cgo)
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(out))
}

// Go turns cgo on wherever it finds a C compiler, and the engine's code does not compile on Windows.
func TestWindowsGetsTheReaderEvenWithCgo(t *testing.T) {
	reader := windowsFiles(t, "0")
	withCgo := windowsFiles(t, "1")
	if !slices.Contains(withCgo, module+"cmd/rangeprof/nocgo.go") {
		t.Errorf("Windows does not get the reader, but %q", withCgo)
	}
	extra := slices.DeleteFunc(withCgo, func(file string) bool { return slices.Contains(reader, file) })
	if len(extra) > 0 {
		// go list gives a package after those that it imports, so the last file is one to mend.
		t.Errorf("%d files are built on Windows only with cgo; start %s with //go:build cgo && unix",
			len(extra), extra[len(extra)-1])
	}
}
