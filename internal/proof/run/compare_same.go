//go:build cgo

package run

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook"
)

// A compared with itself passes, whatever is wrong with the change that B was meant
// to have. So a comparison is refused unless B is shown to be another.
const (
	sameSides = "B is the same as A: it has the same libraries, model, devices and settings, " +
		"so nothing would be compared; check that the change was built, and that the --b flags name it"
	unusedDevices = "B is the same as A: every node ran on the same device on both sides, so nothing was compared; " +
		"check --b-device, -ngl and -ts"
	unusedFlags = "B is the same as A: both sides ran the same nodes on the same devices, with the same logits, " +
		"so nothing was compared; check that --b-args asks for what A does not have by default"
)

// A difference is what is known, once both sides are loaded, to set B apart from A.
type difference struct {
	// certain says that B has other libraries, another model, or another value of a
	// setting that it reads.
	certain bool
	// devices says that B may use others. Whether it does shows only in a run.
	devices bool
	// flags says that B has other engine flags, which need not change what it runs either.
	flags bool
	// unread are the names in BEnv that none of B's libraries holds.
	unread []string
}

// differenceOf takes B's reply to its start.
func (a *sideA) differenceOf(b reply) difference {
	ofA, ofB := a.job.A.Options, a.job.B.Options
	// These differ in ways that no node shows.
	loadedOtherwise := ofA.NoMmap != ofB.NoMmap || ofA.NoRepack != ofB.NoRepack ||
		a.session.Settings.Threads != b.Facts.Settings.Threads
	d := difference{
		certain: a.job.A.Facts.Engine.Hash != b.Facts.Engine.Hash || !a.sameModel() || loadedOtherwise,
		flags:   a.job.BFlags,
		devices: !slices.Equal(a.gpus(), b.GPUs),
		unread:  b.Unread,
	}
	for name, value := range settingsOf(a.job.BEnv) {
		own, isSet := os.LookupEnv(name)
		if (!isSet || own != value) && !slices.Contains(d.unread, name) {
			d.certain = true
		}
	}
	return d
}

// settingsOf keeps the last value of each name, as a process's environment does.
func settingsOf(env []string) map[string]string {
	settings := map[string]string{}
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		settings[name] = value
	}
	return settings
}

// refusalAtStart says why there is no point in running, or is empty.
//
// A driver may put a name together at run time, so one that is not the engine's
// gets the chance to move the logits, provided that nothing else could move them.
func (a *sideA) refusalAtStart() string {
	d := a.difference
	askedForDevices := !slices.Equal(a.job.A.Devices, a.job.B.Devices)
	if i := slices.IndexFunc(d.unread, isEngineSetting); i >= 0 {
		return unreadSetting(d.unread[i])
	}
	switch {
	case len(d.unread) > 1 || len(d.unread) == 1 && (d.certain || d.flags || d.devices && askedForDevices):
		return unreadSetting(strings.Join(d.unread, ", "))
	case !d.certain && !d.devices && !d.flags && len(d.unread) == 0:
		return sameSides
	}
	return ""
}

// refusalAtEnd settles, after a run whose logits were identical, what
// refusalAtStart left open.
func (a *sideA) refusalAtEnd() (string, error) {
	d := a.difference
	switch {
	case d.certain:
		return "", nil
	case !d.devices && !d.flags:
		return unreadSetting(d.unread[0]), nil
	case len(d.unread) > 0: // it has changed which GPUs there are
		return "", nil
	}
	moved, err := a.anyNodeMoves()
	switch {
	case moved || err != nil:
		return "", err
	case d.flags:
		return unusedFlags, nil
	}
	return unusedDevices, nil
}

func unreadSetting(name string) string {
	return fmt.Sprintf("--b-env %s would change nothing: no library that B loaded has that name in it; "+
		"check its spelling, and that B's build has the backend that reads it", name)
}

// anyNodeMoves replays the widest batch that starts a pack, as the likeliest to be
// offloaded, and reports whether B runs other nodes than A, or on other devices. One that is
// merely there, as under -ngl 0, or that llama.cpp leaves unused, makes no difference.
func (a *sideA) anyNodeMoves() (bool, error) {
	if err := a.restartHooked(); err != nil {
		return false, err
	}
	ofA, ofB, err := a.digests(a.widest)
	alike := func(x, y hook.Digest) bool { return x.Device == y.Device && x.Key == y.Key }
	return !slices.EqualFunc(ofA, ofB, alike), err
}

// gpus names the GPUs that the side may use. Unlike its facts they can hold a host.
func (s *side) gpus() (names []string) {
	for _, d := range s.session.GPUs {
		names = append(names, d.Name()+" "+d.Description())
	}
	return names
}
