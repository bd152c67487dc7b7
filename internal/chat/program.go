package chat

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A program is a template as the library gets it.
//
// The library silently differs from Jinja in which white space a tag removes, in the
// escapes of strings, in the scope of a loop, and in some filters. So the source is
// rewritten to need none of those: texts and strings become constants, and the filters
// become those of functions.go.
type program struct {
	compiled  *jinja.Template
	constants map[string]jinja.Value
}

// operandPattern matches a number or a variable, and then what would make it part of more.
const operandPattern = `\s*\w+(?:\.\w+|\[[^\[\]]*\])*\s*[(\[|/%]?`

const stringPattern = `(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')`

var (
	oneString  = regexp.MustCompile(`(?s)` + stringPattern)
	stringRun  = regexp.MustCompile(`(?s)` + stringPattern + `(?:\s*` + stringPattern + `)*`)
	word       = regexp.MustCompile(`\w+`)
	filterUse  = regexp.MustCompile(`\|\s*\w+|\.\w+\(`)
	joined     = regexp.MustCompile(`~` + operandPattern + `\*?`)
	multiplied = regexp.MustCompile(`\*` + operandPattern)
	timesGroup = regexp.MustCompile(`\*\s*\(`)
	bareTest   = regexp.MustCompile(`(\bis\s+(?:not\s+)?(?:sameas|equalto|eq|ne|in))\s+([\w.]+)`)
	isSequence = regexp.MustCompile(`(\bis\s+(?:not\s+)?)sequence\b`)
	forTargets = regexp.MustCompile(`(?s)^for\b(.*?)\bin\b`)
	setTarget  = regexp.MustCompile(`^set\s+(\w+)\s*(=|$)`)
)

func compile(source string) (p *program, err error) {
	defer recoverAs(&err)
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	tags := splitTags(strings.TrimSuffix(source, "\n"))
	p = &program{constants: maps.Clone(functions)}
	var out strings.Builder
	var previous tag
	line := 1
	for i, t := range tags {
		if strings.Contains(t.before, "{{") || strings.Contains(t.before, "{%") {
			return nil, fmt.Errorf("a tag after line %d is not closed", line)
		}
		if s := textBetween(previous, t); s != "" {
			fmt.Fprintf(&out, "{{ %s }}", p.constant(s))
		}
		// A comment makes up for the lines that were lost, for the sake of the library's errors.
		lines := strings.Count(previous.code+t.before, "\n")
		fmt.Fprintf(&out, "{#%s#}", strings.Repeat("\n", lines))
		line += lines
		code := strings.TrimSpace(p.rewrite(t.code))
		switch {
		case t.isExpression():
			fmt.Fprintf(&out, "{{ (%s)|%sprint }}", code, ownPrefix)
		case t.isStatement() && code == "raw":
			return nil, fmt.Errorf("the raw block at line %d is not supported", line)
		case t.isStatement():
			out.WriteString(statement(code, i, tags[i+1:]))
		}
		previous = t
	}
	p.compiled, err = jinja.Compile(out.String())
	return p, err
}

// statement returns a statement's tag. Each round of a loop is made to start with the
// values from outside the loop, where the library would keep those of the round before.
func statement(code string, id int, following []tag) string {
	whole := "{% " + code + " %}"
	loop := forTargets.FindStringSubmatch(code)
	if loop == nil {
		return whole
	}
	handled := word.FindAllString(loop[1], -1)
	depth := 1
	for _, t := range following {
		code := strings.TrimSpace(t.code)
		set := setTarget.FindStringSubmatch(code)
		switch {
		case !t.isStatement():
		case forTargets.MatchString(code):
			depth++
		case code == "endfor":
			depth--
		case depth == 1 && set != nil && !slices.Contains(handled, set[1]):
			handled = append(handled, set[1])
			outer := fmt.Sprintf("%souter%d_%s", ownPrefix, id, set[1])
			whole = fmt.Sprintf("{%% set %s = %s %%}%s{%% set %[2]s = %[1]s %%}", outer, set[1], whole)
		}
		if depth == 0 {
			break
		}
	}
	return whole
}

// rewrite returns the inside of a tag, on one line.
func (p *program) rewrite(code string) string {
	code = stringRun.ReplaceAllStringFunc(code, func(run string) string {
		var s strings.Builder
		for _, literal := range oneString.FindAllString(run, -1) {
			s.WriteString(unquote(literal))
		}
		return " " + p.constant(s.String()) + " "
	})
	code = filterUse.ReplaceAllStringFunc(code, func(use string) string {
		name := ownPrefix + word.FindString(use)
		_, isOwn := functions[name]
		_, isMethod := functions[name+"_method"]
		switch {
		case use[0] == '|' && isOwn:
			return "|" + name
		case use[0] == '.' && isMethod:
			return "|" + name + "_method("
		}
		return use
	})
	code = filterOperands(code, joined, "string") // the library would write 1.0 as 1
	code = filterOperands(code, multiplied, "factor")
	code = timesGroup.ReplaceAllString(code, "* "+ownPrefix+"factor(")
	code = bareTest.ReplaceAllString(code, "$1($2)")
	code = isSequence.ReplaceAllString(code, "${1}iterable") // in Jinja, strings and objects are sequences
	return strings.NewReplacer("\n", " ", "}", "} ").Replace(code)
}

// filterOperands gives one of the functions each operand that a pattern finds whole.
func filterOperands(code string, operands *regexp.Regexp, filter string) string {
	return operands.ReplaceAllStringFunc(code, func(operand string) string {
		if strings.ContainsAny(operand[len(operand)-1:], "([|/%*") {
			return operand
		}
		return operand + "|" + ownPrefix + filter + " "
	})
}

// constant returns the name of a new variable that holds s.
func (p *program) constant(s string) string {
	name := ownPrefix + strconv.Itoa(len(p.constants))
	p.constants[name] = jinja.NewString(s)
	return name
}

var stringEscape = regexp.MustCompile(`(?s)\\(?:x\w\w|u\w{4}|U\w{8}|.)`)

// unquote reads a string as Python does, which keeps an unknown escape.
func unquote(literal string) string {
	return stringEscape.ReplaceAllStringFunc(literal[1:len(literal)-1], func(escape string) string {
		r, _, _, err := strconv.UnquoteChar(escape, 0)
		if err != nil {
			return cmp.Or(map[string]string{`\'`: `'`, `\"`: `"`}[escape], escape)
		}
		return string(r)
	})
}

func (p *program) run(values map[string]jinja.Value) (text string, err error) {
	defer recoverAs(&err)
	maps.Copy(values, p.constants)
	return p.compiled.RenderValues(values)
}

// recoverAs makes an error of a panic, which is how the library refuses a value of the wrong type.
func recoverAs(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("it misuses a value (%v)", cause)
	}
}
