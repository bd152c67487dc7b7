package hidden

import "example.com/sample/lib"

var _ = lib.AnotherPackagesTest
