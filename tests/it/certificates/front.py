"""Puts OpenSSL's TLS in front of a one-node broker, whose loopback port is the argument.

Each line of input gets one line of output:
  listen HOST CHAIN KEY CLIENTS VERSION   opens a listener and prints its port. CLIENTS is whom it trusts, or -
  cut                                     ends every connection
"""

import contextlib
import socket
import ssl
import sys
import threading

BROKER = ("127.0.0.1", int(sys.argv[1]))
connections = set()


def in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def receive(source, size):
    data = b""
    while len(data) < size:
        piece = source.recv(size - len(data))
        if not piece:
            raise ConnectionError
        data += piece
    return data


def receive_frame(source):
    prefix = receive(source, 4)
    return prefix + receive(source, int.from_bytes(prefix, "big"))


def as_in_metadata(host, port):
    """Both hosts have nine letters, so no length changes when one takes the other's place."""
    return host.encode() + port.to_bytes(4, "big")


def relay(plain, context, advertised):
    with (
        contextlib.suppress(OSError),
        context.wrap_socket(plain, server_side=True) as client,
        socket.create_connection(BROKER) as broker,
    ):
        connections.add(broker)
        while True:
            broker.sendall(receive_frame(client))
            client.sendall(receive_frame(broker).replace(as_in_metadata(*BROKER), advertised))


def accept(listener, context, advertised):
    while True:
        plain = listener.accept()[0]
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_thread(relay, plain, context, advertised)


def listen(host, chain, key, clients, version):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # It is for the client to object to a weak certificate.
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
    context.load_cert_chain(chain, key)
    if clients != "-":
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(clients)
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    in_thread(accept, listener, context, as_in_metadata(host, port))
    return port


def cut():
    while connections:
        with contextlib.suppress(OSError):
            connections.pop().shutdown(socket.SHUT_RDWR)


for line in sys.stdin:
    command, *words = line.split()
    print({"listen": listen, "cut": cut}[command](*words), flush=True)
