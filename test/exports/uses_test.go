//go:build linux && cgo

package exports

import (
	"go/ast"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/types/typeutil"
)

var (
	// encoders are the outside packages that read the fields of what they are given.
	encoders = regexp.MustCompile(`^encoding/|/go-toml/`)
	// implicitMethods are found by the standard library through interfaces that the module does not name.
	implicitMethods = regexp.MustCompile(`^(String|Unwrap|Is|As|(Unm|M)arshal(JSON|Text|Binary))$`)
	templateAction  = regexp.MustCompile(`(?s){{.*?}}`)
	templateMember  = regexp.MustCompile(`\.([A-Z]\w*)`)
)

// uses is what the module needs of its packages. Objects are keyed by where they are
// declared, since a package is type-checked again with its tests.
type uses struct {
	files           *token.FileSet
	needed, encoded map[token.Position]bool
	inTemplates     map[string]bool
	interfaces      map[*types.Interface]bool
}

func (u *uses) key(o types.Object) token.Position { return u.files.Position(o.Pos()) }

func findUses(t *testing.T, dir string, all []*packages.Package) *uses {
	u := &uses{
		files: all[0].Fset, needed: map[token.Position]bool{}, encoded: map[token.Position]bool{},
		inTemplates: templateMembers(t, dir), interfaces: map[*types.Interface]bool{},
	}
	for _, p := range all {
		for name, object := range p.TypesInfo.Uses {
			if object.Pkg() == nil {
				continue
			}
			own := strings.HasPrefix(object.Pkg().Path(), p.Module.Path)
			if own && object.Pkg().Path() != strings.TrimSuffix(p.PkgPath, "_test") {
				u.walk(object.Type(), u.needed, false)
				u.needed[u.key(object)] = true
			}
			// The module's generic code, such as child.Register, encodes its type arguments.
			if own && p.ForTest == "" {
				for argument := range p.TypesInfo.Instances[name].TypeArgs.Types() {
					u.walk(argument, u.encoded, true)
				}
			}
		}
		for expression, value := range p.TypesInfo.Types {
			if i, ok := value.Type.Underlying().(*types.Interface); ok {
				u.interfaces[i] = true
			}
			if call, ok := expression.(*ast.CallExpr); ok && p.ForTest == "" {
				u.noteEncoded(p, call)
			}
		}
	}
	return u
}

// noteEncoded marks what a call passes as "any" to an encoder, or to a function of
// the module, which may pass it on. A variadic function is taken to print.
func (u *uses) noteEncoded(p *packages.Package, call *ast.CallExpr) {
	callee, ok := typeutil.Callee(p.TypesInfo, call).(*types.Func)
	if !ok || callee.Pkg() == nil || callee.Signature().Variadic() {
		return
	}
	if !encoders.MatchString(callee.Pkg().Path()) && !strings.HasPrefix(callee.Pkg().Path(), p.Module.Path) {
		return
	}
	for i := range min(len(call.Args), callee.Signature().Params().Len()) {
		if types.Identical(callee.Signature().Params().At(i).Type(), types.NewInterfaceType(nil, nil)) {
			u.walk(p.TypesInfo.TypeOf(call.Args[i]), u.encoded, true)
		}
	}
}

// walk marks every named type that can be reached from t, and if asked the fields on the way.
func (u *uses) walk(t types.Type, marks map[token.Position]bool, markFields bool) {
	next := func(t types.Type) { u.walk(t, marks, markFields) }
	switch t := t.(type) {
	case *types.Alias:
		marks[u.key(t.Obj())] = true
		next(t.Rhs())
	case *types.TypeParam:
		if constraint, ok := t.Constraint().(*types.Named); ok {
			next(constraint)
		}
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			next(argument)
		}
		if !marks[u.key(t.Obj())] {
			marks[u.key(t.Obj())] = true
			next(t.Underlying())
		}
	case *types.Struct:
		for field := range t.Fields() {
			if field.Exported() || field.Embedded() {
				marks[u.key(field)] = marks[u.key(field)] || markFields
				next(field.Type())
			}
		}
	case *types.Interface:
		for method := range t.Methods() {
			next(method.Type())
		}
	case *types.Signature:
		next(t.Params())
		next(t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			next(v.Type())
		}
	case *types.Map:
		next(t.Key())
		next(t.Elem())
	case interface{ Elem() types.Type }:
		next(t.Elem())
	}
}

func (u *uses) isUnused(member types.Object) bool {
	return member.Exported() && !u.needed[u.key(member)] && !u.encoded[u.key(member)] && !u.inTemplates[member.Name()]
}

func (u *uses) isEnumValue(o types.Object) bool {
	_, constant := o.(*types.Const)
	named, ok := o.Type().(*types.Named)
	return constant && ok && named.Obj().Pkg() == o.Pkg() && u.needed[u.key(named.Obj())]
}

func (u *uses) satisfiesInterface(t *types.Named, method *types.Func) bool {
	for i := range u.interfaces {
		for wanted := range i.Methods() {
			if wanted.Name() == method.Name() && types.Implements(types.NewPointer(t), i) {
				return true
			}
		}
	}
	return implicitMethods.MatchString(method.Name())
}

// templateMembers returns the names of the fields and methods that templates ask for.
func templateMembers(t *testing.T, dir string) map[string]bool {
	names := map[string]bool{}
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".tmpl" && filepath.Ext(path) != ".html" {
			return err
		}
		text, err := os.ReadFile(path)
		actions := strings.Join(templateAction.FindAllString(string(text), -1), " ")
		for _, match := range templateMember.FindAllStringSubmatch(actions, -1) {
			names[match[1]] = true
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}
