package reporter

import (
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
)

// fakeAPI is an API server with one Node, whose calls for a NodeResourceTopology can fail.
type fakeAPI struct {
	*fake.FakeDynamicClient
	failure atomic.Pointer[error]
}

var errNotServed error = apierrors.NewNotFound(schema.GroupResource{}, "")

func startPublisher(t *testing.T, failure error) (*publisher, *fakeAPI) {
	node := &unstructured.Unstructured{}
	node.SetGroupVersionKind(v1.SchemeGroupVersion.WithKind("Node"))
	node.SetName("node")
	api := &fakeAPI{FakeDynamicClient: fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{nodeResourceTopology.resource: "NodeResourceTopologyList"}, node)}
	api.failWith(failure)
	api.PrependReactor("*", nodeResourceTopology.resource.Resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		err := *api.failure.Load()
		return err != nil, nil, err
	})
	p := newPublisher(api.FakeDynamicClient, nodeResourceTopology, "node")
	go p.run(t.Context())
	return p, api
}

func (a *fakeAPI) failWith(err error) { a.failure.Store(&err) }

func (a *fakeAPI) holds(desired fields) bool {
	live, err := a.Tracker().Get(nodeResourceTopology.resource, "", "node")
	return err == nil && reconcileNRT(live.(*unstructured.Unstructured), desired) == nil
}

// attemptsInABusyHour changes the report every ten seconds, and counts the reads
// with which attempts begin.
func attemptsInABusyHour(p *publisher, api *fakeAPI) (attempts int) {
	api.ClearActions()
	for i := range 360 {
		p.want(renderNRT(reportOf("pod-" + strconv.Itoa(i))))
		time.Sleep(10 * time.Second)
	}
	for _, action := range api.Actions() {
		if action.Matches("get", nodeResourceTopology.resource.Resource) {
			attempts++
		}
	}
	return attempts
}

func TestAMissingCRDIsSeldomRetriedAndStillFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, api := startPublisher(t, errNotServed)
		attemptsInABusyHour(p, api)
		if attempts := attemptsInABusyHour(p, api); attempts < 5 || attempts > 6 {
			t.Errorf("%d attempts in the second hour, want 5 or 6", attempts)
		}
		api.failWith(nil)
		time.Sleep(12 * time.Minute)
		if !api.holds(p.wanted()) {
			t.Fatal("the newest report was not published after the CRD came")
		}
		p.want(renderNRT(reportOf("next")))
		synctest.Wait()
		if !api.holds(p.wanted()) {
			t.Error("the next report was not published at once")
		}
	})
}

func TestARemovedCRDEndsTheWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, api := startPublisher(t, nil)
		watches := func() (count int) {
			for _, action := range api.Actions() {
				if action.GetVerb() == "watch" {
					count++
				}
			}
			return count
		}
		p.want(renderNRT(reportOf()))
		time.Sleep(time.Minute)
		api.failWith(errNotServed)
		if err := api.Tracker().Delete(nodeResourceTopology.resource, "", "node"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		api.failWith(nil)
		time.Sleep(12 * time.Minute)
		if !api.holds(p.wanted()) || watches() != 2 {
			t.Errorf("published: %v, with %d watches; want one before the removal and one after", api.holds(p.wanted()), watches())
		}
	})
}

func TestAnOutageIsRetriedSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, api := startPublisher(t, errors.New("connection refused"))
		if attempts := attemptsInABusyHour(p, api); attempts > 250 {
			t.Errorf("%d attempts in an hour, want one in 15 s at most", attempts)
		}
		api.failWith(nil)
		time.Sleep(18 * time.Second)
		if !api.holds(p.wanted()) {
			t.Error("the newest report was not published within 18 s")
		}
	})
}
