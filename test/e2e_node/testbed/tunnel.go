package testbed

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// serveTunnel answers the API server's CONNECT requests, as for kubectl logs,
// with connections to the named node's own loopback.
func (c *Cluster) serveTunnel() {
	for {
		conn, err := c.tunnel.Accept()
		if err != nil {
			return
		}
		go func() {
			kubelet, err := c.dialRequested(conn)
			if err != nil {
				_, _ = fmt.Fprintf(conn, "HTTP/1.1 502 %v\r\n\r\n", err)
				_ = conn.Close()
				return
			}
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			agent.Splice(conn, kubelet)
		}()
	}
}

func (c *Cluster) dialRequested(conn net.Conn) (net.Conn, error) {
	// The client sends nothing more until it has the reply, so the buffer holds nothing back.
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return nil, err
	}
	for _, n := range c.Nodes() {
		if n.Name == request.URL.Hostname() {
			return n.Dial(context.Background(), "tcp", net.JoinHostPort("127.0.0.1", request.URL.Port()))
		}
	}
	return nil, fmt.Errorf("%s is not a node", request.URL.Hostname())
}
