package lib_test

import "example.com/sample/lib"

var _ = lib.OnlyItsOwnTest
