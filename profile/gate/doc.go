// Package gate decides every verdict: whether profiles meet a [Policy] ([CheckPolicy]),
// whether two agree ([Diff]), and whether a prescale holds ([Plan]). It also has
// the table of what each [Backend] narrows, and reads and writes policies.
//
// What is incomplete can fail a gate, and never pass one.
package gate
