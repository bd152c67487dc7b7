// Package lib has an export for each way to be used, and five that are unused.
package lib

const UnusedConst = 1

type UnusedType struct{}

func OnlyItsOwnTest() {}

func AnotherPackagesTest() {}

func Run() Result { return Result{} }

type Result struct {
	Kind        Kind
	Tagged      int `json:"tagged"`
	InTemplate  int
	UnusedField int
}

func (Result) Error() string { return "" }

func (Result) UnusedMethod() {}

type Kind int

const EnumValue Kind = 1

type Saved struct{ Encoded int }
