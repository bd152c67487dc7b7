package testenv

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/rangeprof/rangeprof/hook/install"
)

// pythonPackages read profiles as users do, and check the tests' own Python.
var pythonPackages = []string{
	"numpy==2.5.4", "pyarrow==27.0.0", "polars==1.44.2", "pandas==2.3.3", "mypy==2.5.0", "ruff==0.17.8",
}

// FetchPython gives the path of a Python that has pythonPackages.
func FetchPython(ctx context.Context) (string, error) {
	prefix, err := install.Conda(ctx, options, "python-3.12", "python=3.12", "pip")
	if err != nil {
		return "", err
	}
	python := filepath.Join(prefix, "bin", "python")
	args := append([]string{"-s", "-m", "pip", "install", "--quiet"}, pythonPackages...)
	pip := exec.CommandContext(ctx, python, args...)
	if output, err := pip.CombinedOutput(); err != nil {
		return "", fmt.Errorf("installing Python's packages: %w\n%s", err, output)
	}
	return python, nil
}
