package neutronrig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// API is a client of Neutron's REST API, as an administrator.
type API struct {
	// URL ends in /v2.0.
	URL    string
	client *http.Client
}

// Fields is a JSON object, for updates and for whatever the types here lack.
type Fields map[string]any

// Try sends body as JSON unless it is nil, and decodes the answer into result unless that is nil.
func (a *API) Try(method, path string, body, result any) error {
	var content io.Reader
	if body != nil {
		text, err := json.Marshal(body)
		if err != nil {
			return err
		}
		content = bytes.NewReader(text)
	}
	request, err := http.NewRequestWithContext(context.Background(), method, a.URL+path, content)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Roles", "admin,service") // Only a service may bind a port to a second host.
	response, err := a.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	case result == nil:
		return nil
	}
	return json.Unmarshal(text, result)
}

// Do is Try for a request that must succeed.
func (a *API) Do(t testing.TB, method, path string, body, result any) {
	t.Helper()
	labtest.Must(t, a.Try(method, path, body, result))
}

// Resource is a value that the API stores under an id.
type Resource interface {
	// locate returns the resource's collection, its key in a JSON body, and its id.
	locate() (collection, key, id string)
}

// exchange sends body under the resource's key, and returns the resource in the answer.
func exchange[R Resource](t testing.TB, a *API, method string, r R, body any) R {
	t.Helper()
	path, key, id := r.locate()
	if method != http.MethodPost {
		path += "/" + id
	}
	if body != nil {
		body = Fields{key: body}
	}
	var result map[string]R
	a.Do(t, method, path, body, &result)
	return result[key]
}

// Create makes a resource and returns it as the server completed it.
func Create[R Resource](t testing.TB, rig *Rig, r R) R {
	t.Helper()
	return exchange(t, rig.API, http.MethodPost, r, r)
}

// Show returns the present state of the resource with r's id.
func Show[R Resource](t testing.TB, rig *Rig, r R) R {
	t.Helper()
	return exchange(t, rig.API, http.MethodGet, r, nil)
}

// Update changes fields of the resource with r's id, and returns its new state.
func Update[R Resource](t testing.TB, rig *Rig, r R, changes Fields) R {
	t.Helper()
	return exchange(t, rig.API, http.MethodPut, r, changes)
}

// List returns the resources that match a query such as "device_owner=network:dhcp&network_id=...".
func List[R Resource](t testing.TB, rig *Rig, query string) []R {
	t.Helper()
	var none R
	collection, _, _ := none.locate()
	var result map[string][]R
	rig.Do(t, http.MethodGet, collection+"?"+query, nil, &result)
	var all []R
	for _, list := range result {
		all = append(all, list...)
	}
	return all
}

// Delete removes resources, in order.
func (a *API) Delete(t testing.TB, resources ...Resource) {
	t.Helper()
	for _, r := range resources {
		collection, _, id := r.locate()
		a.Do(t, http.MethodDelete, collection+"/"+id, nil, nil)
	}
}
