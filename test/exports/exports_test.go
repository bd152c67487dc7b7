//go:build linux && cgo

// Package exports checks the public API: which packages are public, and that each
// exports only what another package of the module uses.
package exports

import (
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

var notPublic = regexp.MustCompile(`(^|/)(internal|test)(/|$)`)

// check returns the public packages of the module in dir, and their unused exports.
func check(t *testing.T, dir string) (public, unused []string) {
	t.Helper()
	all, err := packages.Load(&packages.Config{
		Mode:       packages.LoadSyntax | packages.NeedModule | packages.NeedForTest,
		Dir:        dir,
		Tests:      true,
		BuildFlags: []string{"-tags", "architectures,browser,builds,models"},
	}, "./...")
	if err != nil {
		t.Fatal(err)
	}
	if packages.PrintErrors(all) > 0 {
		t.Fatal("the packages have the errors above")
	}
	u := findUses(t, dir, all)
	for _, p := range all {
		name := strings.TrimPrefix(p.PkgPath, p.Module.Path+"/")
		if p.Name == "main" || p.ForTest != "" || notPublic.MatchString(name) {
			continue
		}
		public = append(public, name)
		for _, export := range u.unused(p.Types.Scope()) {
			unused = append(unused, name+"."+export)
		}
	}
	slices.Sort(public)
	slices.Sort(unused)
	return public, unused
}

// unused lists a package's exported names that need not be, members as Type.Member.
func (u *uses) unused(scope *types.Scope) (names []string) {
	for _, name := range scope.Names() {
		object := scope.Lookup(name)
		if !object.Exported() {
			continue
		}
		if !u.needed[u.key(object)] && !u.isEnumValue(object) {
			names = append(names, name)
			continue
		}
		named, ok := object.Type().(*types.Named)
		if !ok || named.Obj() != object {
			continue
		}
		for method := range named.Methods() {
			if u.isUnused(method) && !u.satisfiesInterface(named, method) {
				names = append(names, name+"."+method.Name())
			}
		}
		fields, ok := named.Underlying().(*types.Struct)
		if !ok {
			continue
		}
		for i := range fields.NumFields() {
			if u.isUnused(fields.Field(i)) && !fields.Field(i).Embedded() && fields.Tag(i) == "" {
				names = append(names, name+"."+fields.Field(i).Name())
			}
		}
	}
	return names
}

func TestThePublicAPIIsWhatOtherPackagesUse(t *testing.T) {
	public, unused := check(t, "../..")
	want := []string{"hook", "hook/ggml", "hook/install", "kernels", "profile", "profile/gate", "reports"}
	if !slices.Equal(public, want) {
		t.Errorf("the public packages are %v, want %v; put a new one under internal/", public, want)
	}
	if len(unused) > 0 {
		t.Errorf("no other package uses these; unexport or delete them:\n%s", strings.Join(unused, "\n"))
	}
}

func TestUnusedExportsAreFound(t *testing.T) {
	public, unused := check(t, "testdata")
	if !slices.Equal(public, []string{"lib"}) {
		t.Errorf("the public packages are %v, want lib", public)
	}
	want := []string{
		"lib.OnlyItsOwnTest", "lib.Result.UnusedField", "lib.Result.UnusedMethod", "lib.UnusedConst", "lib.UnusedType",
	}
	if !slices.Equal(unused, want) {
		t.Errorf("got %v, want %v", unused, want)
	}
}
