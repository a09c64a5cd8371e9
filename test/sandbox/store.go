package sandbox

import (
	"context"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Store puts encoded objects straight into etcd, by their paths below /registry. That fills a large cluster a hundred times as fast as the API server.
func (c *Cluster) Store(ctx context.Context, objects map[string][]byte) error {
	var all etcdserverpb.TxnRequest
	for path, encoded := range objects {
		put := &etcdserverpb.PutRequest{Key: []byte("/registry/" + path), Value: encoded}
		all.Success = append(all.Success, &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: put}})
	}
	_, err := c.etcd.Server.Txn(ctx, &all)
	return err
}
