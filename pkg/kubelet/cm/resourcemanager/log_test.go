package resourcemanager

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2/textlogger"
)

var aboutAPod = regexp.MustCompile(`\] "([^"]*)".* pod="default/([^"]*)"`)

// lineWriter takes one line of the log for each write.
type lineWriter func(line string)

func (w lineWriter) Write(line []byte) (int, error) {
	w(string(line))
	return len(line), nil
}

// logTo restarts the kubelet at a verbosity, and returns a function that takes
// the lines logged since its last call, as "pod: message" if they name a pod.
func (n *node) logTo(verbosity int) func() []string {
	var lines []string
	n.logger = textlogger.NewLogger(textlogger.NewConfig(textlogger.Verbosity(verbosity), textlogger.Output(lineWriter(func(line string) {
		if match := aboutAPod.FindStringSubmatch(line); match != nil {
			line = match[2] + ": " + match[1]
		}
		n.with(func() { lines = append(lines, line) })
	}))))
	n.restartKubelet()
	return func() (taken []string) {
		n.with(func() { taken, lines = lines, nil })
		return taken
	}
}

func TestEachDecisionIsOneLine(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyWait), func(t *testing.T, n *node) {
		logged := n.logTo(2)
		require.Nil(t, n.add(newPod("a", "cpu=2")))
		n.wait(3 * workerBackoff)
		assert.Equal(t, []string{"a: Pod waits for a grant"}, logged())

		n.startPlugin(cpu)
		assert.Contains(t, logged(), "a: Granted a resource")
		n.wait(2 * auditEvery * period)
		assert.Empty(t, logged(), "a quiet node")

		require.NoError(t, n.resize("a", 3))
		assert.Equal(t, []string{"a: Granted a resource", "a: Resized a pod"}, logged())
		require.Error(t, n.resize("a", 9))
		assert.Equal(t, []string{"a: Deferred a resize"}, logged())
		require.NotNil(t, n.add(newPod("b", "cpu=9")))
		assert.Equal(t, []string{"b: Refused a pod"}, logged())
		n.remove("a")
		assert.Equal(t, []string{"a: Released a resource"}, logged())
	})
}

func TestHintsAreLoggedAtLevelFour(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		logged := n.logTo(4)
		n.startPlugin(cpu)
		logged()
		n.run(newPod("a", "cpu=2"))
		assert.Equal(t, []string{"a: Merged hints", "a: Granted a resource"}, logged())
	})
}
