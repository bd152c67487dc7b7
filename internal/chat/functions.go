package chat

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// ownPrefix starts the names that a rewritten template has besides its own.
const ownPrefix = "rangeprof_"

// functions take the place of the library's filters and methods where those differ
// from Jinja's. Given a value of the wrong type they panic, which ends in an error.
var functions = map[string]jinja.Value{
	ownPrefix + "tojson":    function(toJSON),
	ownPrefix + "from_json": function(fromJSON),
	ownPrefix + "fromjson":  function(fromJSON),
	ownPrefix + "print":     function(printed),
	ownPrefix + "factor":    function(factor),
	ownPrefix + "string":    function(toString),
	ownPrefix + "list":      function(toList),
	ownPrefix + "map":       function(mapItems),
	ownPrefix + "sort":      function(sortItems),
	ownPrefix + "dictsort":  function(sortPairs),

	ownPrefix + "split_method":      function(split),
	ownPrefix + "format_method":     function(format),
	ownPrefix + "join_method":       function(join),
	ownPrefix + "startswith_method": hasAffix(strings.HasPrefix),
	ownPrefix + "endswith_method":   hasAffix(strings.HasSuffix),
}

// arguments start with the value that a filter or method is applied to.
type arguments struct {
	positional []jinja.Value
	named      map[string]jinja.Value
}

func (a arguments) subject() jinja.Value { return a.positional[0] }

// get returns an argument that has a position and a name, or an undefined value.
func (a arguments) get(position int, name string) jinja.Value {
	if position < len(a.positional) {
		return a.positional[position]
	}
	return a.named[name]
}

func function(f func(arguments) (jinja.Value, error)) jinja.Value {
	return jinja.NewCallable("function", func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
		return f(arguments{args, named})
	})
}

func fromJSON(a arguments) (jinja.Value, error) { return parseJSON(a.subject().AsString()) }
func toString(a arguments) (jinja.Value, error) { return jinja.NewString(str(a.subject())), nil }
func toList(a arguments) (jinja.Value, error)   { return jinja.NewList(items(a.subject())), nil }

// printed is what an expression writes. In llama.cpp, none writes nothing.
func printed(a arguments) (jinja.Value, error) {
	if a.subject().IsNone() {
		return jinja.NewString(""), nil
	}
	return toString(a)
}

// factor passes on what follows a *, unless it could repeat a text into more memory
// than there is. One allocation is too quick for the limits to catch.
func factor(a arguments) (jinja.Value, error) {
	const most = 1 << 20
	v := a.subject()
	if v.IsInt() && v.AsInt() > most {
		return v, fmt.Errorf("it multiplies by more than %d", most)
	}
	return v, nil
}

// items returns what a loop over v would see.
func items(v jinja.Value) []jinja.Value {
	switch {
	case v.IsUndefined():
		return nil
	case v.IsDict():
		return stringValues(v.AsDict().Keys)
	case v.IsString():
		return stringValues(strings.Split(v.AsString(), ""))
	}
	return slices.Clone(v.AsList().Items)
}

func stringValues(texts []string) []jinja.Value { return jinja.FromGoValue(texts).AsList().Items }

// attribute follows a path such as function.name.
func attribute(v, path jinja.Value) jinja.Value {
	if path.IsUndefined() {
		return v
	}
	for key := range strings.SplitSeq(path.AsString(), ".") {
		if !v.IsDict() {
			return jinja.Undefined()
		}
		v = v.AsDict().Data[key]
	}
	return v
}

var textFilters = map[string]func(string) string{
	"upper": strings.ToUpper, "lower": strings.ToLower, "trim": strings.TrimSpace, "string": strings.Clone,
}

func mapItems(a arguments) (jinja.Value, error) {
	list := items(a.subject())
	filter := str(a.get(1, ""))
	for i, item := range list {
		switch {
		case filter == "":
			list[i] = attribute(item, a.named["attribute"])
			if list[i].IsUndefined() {
				list[i] = a.named["default"]
			}
		case filter == "tojson":
			list[i], _ = toJSON(arguments{[]jinja.Value{item}, a.named})
		case textFilters[filter] != nil:
			list[i] = jinja.NewString(textFilters[filter](str(item)))
		default:
			return item, fmt.Errorf("map(%q) is not supported", filter)
		}
	}
	return jinja.NewList(list), nil
}

// sortBy ignores case unless it is told not to, as Jinja does.
func sortBy(list []jinja.Value, key func(jinja.Value) jinja.Value, caseSensitive, reverse jinja.Value) jinja.Value {
	slices.SortStableFunc(list, func(a, b jinja.Value) int {
		if reverse.IsTruthy() {
			a, b = b, a
		}
		switch {
		case key(a).IsInt():
			return cmp.Compare(key(a).AsInt(), key(b).AsInt())
		case caseSensitive.IsTruthy():
			return cmp.Compare(key(a).AsString(), key(b).AsString())
		}
		return cmp.Compare(strings.ToLower(key(a).AsString()), strings.ToLower(key(b).AsString()))
	})
	return jinja.NewList(list)
}

func sortItems(a arguments) (jinja.Value, error) {
	key := func(item jinja.Value) jinja.Value { return attribute(item, a.get(3, "attribute")) }
	return sortBy(items(a.subject()), key, a.get(2, "case_sensitive"), a.get(1, "reverse")), nil
}

func sortPairs(a arguments) (jinja.Value, error) {
	pairs := items(a.subject())
	for i, key := range pairs {
		pairs[i] = jinja.NewList([]jinja.Value{key, a.subject().AsDict().Data[key.AsString()]})
	}
	key := func(pair jinja.Value) jinja.Value {
		if str(a.get(2, "by")) == "value" {
			return pair.AsList().Get(1)
		}
		return pair.AsList().Get(0)
	}
	return sortBy(pairs, key, a.get(1, "case_sensitive"), a.get(3, "reverse")), nil
}

func split(a arguments) (jinja.Value, error) {
	text := a.subject().AsString()
	separator := a.get(1, "sep")
	most := -1
	if splits := a.get(2, "maxsplit"); splits.IsInt() && splits.AsInt() >= 0 {
		most = int(splits.AsInt()) + 1
	}
	switch {
	case separator.IsString():
		return jinja.FromGoValue(strings.SplitN(text, separator.AsString(), most)), nil
	case most >= 0:
		return separator, errors.New("split with a limit and no separator is not supported")
	}
	return jinja.FromGoValue(strings.Fields(text)), nil
}

func join(a arguments) (jinja.Value, error) {
	var texts []string
	for _, item := range items(a.get(1, "")) {
		texts = append(texts, item.AsString())
	}
	return jinja.NewString(strings.Join(texts, a.subject().AsString())), nil
}

var formatField = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)

func format(a arguments) (_ jinja.Value, err error) {
	next := 0
	text := formatField.ReplaceAllStringFunc(a.subject().AsString(), func(field string) string {
		if field == "{{" || field == "}}" {
			return field[:1]
		}
		name := strings.Trim(field, "{}")
		index, notIndex := strconv.Atoi(cmp.Or(name, strconv.Itoa(next)))
		next++
		if notIndex == nil {
			return str(a.positional[1+index])
		}
		if a.named[name].IsUndefined() {
			err = fmt.Errorf("format cannot fill %s", field)
		}
		return str(a.named[name])
	})
	return jinja.NewString(text), err
}

// hasAffix makes a method that takes a string, or a list of them.
func hasAffix(has func(text, affix string) bool) jinja.Value {
	return function(func(a arguments) (jinja.Value, error) {
		affixes := a.positional[1:2]
		if affixes[0].IsList() {
			affixes = items(affixes[0])
		}
		matches := func(affix jinja.Value) bool { return has(a.subject().AsString(), affix.AsString()) }
		return jinja.NewBool(slices.ContainsFunc(affixes, matches)), nil
	})
}

var (
	timeDirective = regexp.MustCompile(`%-?.`)
	timeLayouts   = map[string]string{
		"%Y": "2006", "%y": "06", "%m": "01", "%-m": "1", "%B": "January", "%b": "Jan", "%d": "02", "%-d": "2",
		"%e": "_2", "%A": "Monday", "%a": "Mon", "%H": "15", "%I": "03", "%M": "04", "%S": "05", "%p": "PM",
		"%Z": "MST", "%z": "-0700", "%F": time.DateOnly, "%T": time.TimeOnly, "%%": "%",
	}
)

// strftimeAt makes a strftime_now whose time stands still.
func strftimeAt(now time.Time) jinja.Value {
	return function(func(a arguments) (_ jinja.Value, err error) {
		text := timeDirective.ReplaceAllStringFunc(a.subject().AsString(), func(directive string) string {
			if timeLayouts[directive] == "" {
				err = fmt.Errorf("strftime_now(%q) is not supported", directive)
			}
			return now.Format(timeLayouts[directive])
		})
		return jinja.NewString(text), err
	})
}
