"""torchrun, with its store bound to loopback. By itself it listens on every interface."""

import socket
import sys
from functools import partial

from torch.distributed import TCPStore, run
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # In torch 2.6, only the store without libuv takes a socket.
    static_tcp_rendezvous.TCPStore = partial(
        TCPStore, master_listen_fd=listener.detach(), use_libuv=False
    )
    run.main(["--master-addr=127.0.0.1", f"--master-port={port}", *sys.argv[1:]])
