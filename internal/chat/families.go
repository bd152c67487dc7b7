package chat

// The families of templates for which llama-server changes the messages, or writes an open turn itself.
func (t *template) isHarmony() bool        { return t.has("<|channel|>") }
func (t *template) isGemma4() bool         { return t.has("'<|tool_call>call:'") }
func (t *template) isLFM2() bool           { return t.has("List of tools: ") }
func (t *template) isK2Horizon() bool      { return t.has("<|ifm|im_start|>") }
func (t *template) isStepFun() bool        { return t.has("the following functions in JSONSchema format") }
func (t *template) isTranslateGemma() bool { return t.has("[source_lang_code]", "[target_lang_code]") }
func (t *template) isKimiK2() bool {
	return t.has("<|tool_calls_section_begin|>", "<|tool_call_begin|>")
}
func (t *template) isLaguna() bool      { return t.has("laguna_glm_thinking") }
func (t *template) isNemotron2() bool   { return t.has("<SPECIAL_12>", "<TOOL_RESPONSE>") }
func (t *template) isGLM4() bool        { return t.has("[gMASK]", "/nothink") }
func (t *template) isFunctionary() bool { return t.has(">>>all", ">>>${recipient}") }
func (t *template) isInkling() bool     { return t.has("<|content_thinking|>", "<|message_model|>") }
func (t *template) isDeepSeek4() bool   { return t.has("｜DSML｜") && !t.has("function_calls") }

func (t *template) isMinistral() bool {
	return t.has("[SYSTEM_PROMPT]", "[TOOL_CALLS]", "[ARGS]") && !t.has("[CALL_ID]")
}

func (t *template) isQwen3Coder() bool {
	return t.has("<tool_call>", "<function=", "<parameter=") && !t.has("'<tool_call><function=' ~ tool_call.name")
}
