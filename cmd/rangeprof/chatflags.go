//go:build cgo && unix

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/chat"
	"github.com/rangeprof/rangeprof/internal/prompt"
)

const chatCategory = "Chats, as in llama.cpp"

// chatFlags returns llama.cpp's flags that change the text of a chat. Those with no
// usage are only for pasted command lines, and help leaves them out.
func chatFlags() []cli.Flag {
	text := func(name, usage string, aliases ...string) cli.Flag {
		return &cli.StringFlag{
			Name: name, Aliases: aliases, Usage: usage, Local: true, Category: chatCategory, Hidden: usage == "",
		}
	}
	toggle := func(name, usage string, aliases ...string) cli.Flag {
		return &cli.BoolFlag{
			Name: name, Aliases: aliases, Usage: usage, Local: true, Category: chatCategory, Hidden: usage == "",
		}
	}
	return []cli.Flag{
		toggle("cnv", "make each text the user's turn of a chat", "conversation"),
		text("sys", "start each chat with the system prompt `TEXT`; implies -cnv", "system-prompt"),
		text("sysf", "the same, from `FILE`", "system-prompt-file"),
		text("chat-template-file", "use the Jinja template in `FILE`, not the model's"),
		text("chat-template", "use the Jinja `TEMPLATE`, or chatml"),
		&cli.StringSliceFlag{
			Name: "chat-template-kwargs", Local: true, Category: chatCategory,
			Usage: "give the template the variables in `JSON`",
		},
		text("reasoning", "tell the template that thinking is `on` or off (default: on)", "rea"),
		text("reasoning-effort", ""),
		toggle("no-cnv", "", "no-conversation"),
		toggle("no-jinja", ""),
		toggle("no-reasoning-preserve", ""),
		toggle("no-prefill-assistant", ""),
	}
}

// parseChatFlags returns what holds for every chat of the run.
func parseChatFlags(cmd *cli.Command) (o chat.Options, err error) {
	o.NoPrefill = cmd.Bool("no-prefill-assistant")
	o.Template, err = chatTemplate(cmd)
	if err != nil {
		return o, err
	}
	o.Variables, err = templateVariables(cmd)
	if err != nil {
		return o, err
	}
	o.Now, err = templateTime()
	return o, err
}

func chatTemplate(cmd *cli.Command) (string, error) {
	source, err := textOrFile(cmd, "chat-template", "chat-template-file")
	switch {
	case err != nil || source == "":
		return "", err
	case source == "chatml":
		return chat.ChatML, nil
	case json.Valid([]byte(source)):
		return "", errors.New(`the chat template is JSON; give a file that has only the value of its "chat_template"`)
	case !strings.Contains(source, "{{"):
		return "", fmt.Errorf("the chat template %.40q is not Jinja, and of llama.cpp's names only chatml is known; "+
			"give a template with --chat-template-file, or leave it out to use the model's", source)
	}
	return source, nil
}

// textOrFile returns a text that one flag gives as it is, or another in a file.
func textOrFile(cmd *cli.Command, literal, file string) (string, error) {
	if !cmd.IsSet(file) {
		return cmd.String(literal), nil
	}
	if cmd.IsSet(literal) {
		return "", fmt.Errorf("%s and %s give the same thing; keep one of them", spell(literal), spell(file))
	}
	text, err := prompt.ReadText(cmd.String(file))
	if err != nil {
		return "", fmt.Errorf("%s %q: %w", spell(file), cmd.String(file), err)
	}
	return text, nil
}

func templateVariables(cmd *cli.Command) (map[string]string, error) {
	var kwargs map[string]json.RawMessage
	for _, text := range cmd.StringSlice("chat-template-kwargs") { // each adds to the map
		if json.Unmarshal([]byte(text), &kwargs) != nil {
			return nil, fmt.Errorf(`--chat-template-kwargs %.80q: give a JSON object, such as '{"name": true}'`, text)
		}
	}
	variables, err := chat.Variables(kwargs, cmd.String("reasoning-effort"))
	if err != nil {
		return nil, fmt.Errorf("--chat-template-kwargs: %w", err)
	}
	if cmd.Bool("no-reasoning-preserve") {
		variables["preserve_reasoning"] = "false"
	}
	switch onOrOff(cmd.String("reasoning")) {
	case "on":
		variables["enable_thinking"] = "true"
	case "off":
		variables["enable_thinking"] = "false"
	case "", "auto":
	default:
		return nil, fmt.Errorf("--reasoning %s: give on, off or auto", cmd.String("reasoning"))
	}
	return variables, nil
}

// templateTime returns now, unless the variable of reproducible builds names another time.
func templateTime() (time.Time, error) {
	text := os.Getenv("SOURCE_DATE_EPOCH")
	if text == "" {
		return time.Now(), nil
	}
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return time.Time{}, fmt.Errorf("SOURCE_DATE_EPOCH=%s: give the seconds since 1970, as date +%%s does", text)
	}
	return time.Unix(seconds, 0).UTC(), nil
}
