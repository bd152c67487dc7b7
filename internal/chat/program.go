package chat

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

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

const stringPattern = `(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')`

var (
	// A tag's groups are its opening, what is inside, and its closing, for each of the three kinds.
	tagPattern = regexp.MustCompile(`(?s)(\{#[-+]?)(.*?)([-+]?#\})` +
		`|(\{%[-+]?)((?:` + stringPattern + `|[^"'])*?)([-+]?%\})` +
		`|(\{\{[-+]?)((?:` + stringPattern + `|\{(?:` + stringPattern + `|[^"'}])*\}|[^"'{])*?)(-?\}\})`)
	oneString  = regexp.MustCompile(`(?s)` + stringPattern)
	stringRun  = regexp.MustCompile(`(?s)` + stringPattern + `(?:\s*` + stringPattern + `)*`)
	word       = regexp.MustCompile(`\w+`)
	filterUse  = regexp.MustCompile(`\|\s*\w+|\.\w+\(`)
	joinedName = regexp.MustCompile(`~\s*\w+(?:\.\w+|\[[^\[\]]*\])*\s*[(\[|*/%]?`)
	bareTest   = regexp.MustCompile(`(\bis\s+(?:not\s+)?(?:sameas|equalto|eq|ne|in))\s+([\w.]+)`)
	isSequence = regexp.MustCompile(`(\bis\s+(?:not\s+)?)sequence\b`)
	forTargets = regexp.MustCompile(`(?s)^for\b(.*?)\bin\b`)
	setTarget  = regexp.MustCompile(`^set\s+(\w+)\s*(=|$)`)
)

// A tag is an expression, a statement or a comment, with the text before it.
type tag struct{ before, opening, code, closing string }

func (t tag) isExpression() bool { return strings.HasPrefix(t.opening, "{{") }
func (t tag) isStatement() bool  { return strings.HasPrefix(t.opening, "{%") }

// splitTags ends with a tag that has only the last text.
func splitTags(source string) (tags []tag) {
	end := 0
	for _, at := range tagPattern.FindAllStringSubmatchIndex(source, -1) {
		groups := slices.DeleteFunc(at[2:], func(i int) bool { return i < 0 })
		group := func(i int) string { return source[groups[2*i]:groups[2*i+1]] }
		tags = append(tags, tag{before: source[end:at[0]], opening: group(0), code: group(1), closing: group(2)})
		end = at[1]
	}
	return append(tags, tag{before: source[end:]})
}

// text returns what Jinja keeps of the text between two tags, with trim_blocks and
// lstrip_blocks. The first tag of a template has an empty one before it.
func text(previous, next tag) string {
	s := next.before
	lastLine := strings.LastIndex(s, "\n") + 1
	startsLine := lastLine > 0 || previous.closing == ""
	switch {
	case strings.HasSuffix(next.opening, "-"):
		s = strings.TrimRightFunc(s, unicode.IsSpace)
	case (next.opening == "{%" || next.opening == "{#") && startsLine && strings.TrimSpace(s[lastLine:]) == "":
		s = s[:lastLine]
	}
	switch {
	case strings.HasPrefix(previous.closing, "-"):
		s = strings.TrimLeftFunc(s, unicode.IsSpace)
	case previous.closing == "%}" || previous.closing == "#}":
		s = strings.TrimPrefix(s, "\n")
	}
	return s
}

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
		if s := text(previous, t); s != "" {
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
	code = joinedName.ReplaceAllStringFunc(code, func(operand string) string {
		if strings.ContainsAny(operand[len(operand)-1:], "([|*/%") {
			return operand
		}
		return operand + "|" + ownPrefix + "string " // the library would write 1.0 as 1
	})
	code = bareTest.ReplaceAllString(code, "$1($2)")
	code = isSequence.ReplaceAllString(code, "${1}iterable") // in Jinja, strings and objects are sequences
	return strings.NewReplacer("\n", " ", "}", "} ").Replace(code)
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
