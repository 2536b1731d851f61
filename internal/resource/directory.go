package resource

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxFiles bounds the resource files under one directory.
const maxFiles = 10_000

// Files returns path itself or, if it is a directory, the YAML and JSON files at any depth under it, in the order of their
// names. Names that start with a dot are left out. Whatever else could hide resources is an error, since a prune would
// delete them.
func Files(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	var files []string
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, e fs.DirEntry, err error) error {
		full := filepath.Join(path, name)
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		case hidden && e.IsDir():
			return fs.SkipDir
		case hidden || e.IsDir():
			return nil
		}
		switch info, err := os.Stat(full); {
		case err == nil && info.IsDir():
			return fmt.Errorf("%s is a link to a directory, which is not followed", full)
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			return nil
		case err != nil:
			return err
		case !info.Mode().IsRegular():
			return fmt.Errorf("%s is not a regular file", full)
		case len(files) == maxFiles:
			return fmt.Errorf("%s has more than the limit of %d files", path, maxFiles)
		}
		files = append(files, full)
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s has no file that ends in .yaml, .yml or .json", path)
	}
	return files, err
}
