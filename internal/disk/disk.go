// Package disk writes the daemon's files so that they survive a power cut, and tells when there is no room for them.
package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// minRoom is the least free space, in bytes, of a disk that is not full.
const minRoom = 64 << 10

// WriteFile replaces a file that only this user may read. After a crash it has either its old or its new content, and
// the new if WriteFile had returned. A file must have one writer: the temporary name is fixed, so that crashes leave
// no growing pile.
func WriteFile(path string, data []byte) error {
	next := path + ".new"
	f, err := os.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600) //nolint:gosec // It is under state_path.
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(next, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(next))
	}
	return Sync(filepath.Dir(path))
}

// Sync returns once a file, or the list of a directory, is on the disk.
func Sync(path string) error {
	f, err := os.Open(path) //nolint:gosec // It is under state_path.
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// CheckRoom returns an error, with its remedy, if the disk that holds dir is full.
func CheckRoom(dir string) error {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil || fs.Bavail*uint64(fs.Bsize) >= minRoom && (fs.Ffree > 0 || fs.Files == 0) { //nolint:gosec // A size is positive.
		return nil //nolint:nilerr // Whoever uses a directory that cannot be examined gets a better error.
	}
	// Root may have a reserve, which only a write shows.
	f, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600) //nolint:gosec // It is state_path.
	if err == nil {
		_, err = f.Write(make([]byte, minRoom))
		err = errors.Join(err, f.Close())
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("the disk of %s is full (no space left); free some space there", dir)
}
