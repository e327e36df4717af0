import asyncio
import socket

from yoloserve.ipc.channel import Channel
from yoloserve.ipc.messages import AbortRequest, EngineFailed


def test_channel_delivers_in_order_and_closes_when_handler_raises(caplog):
    expected = [
        AbortRequest(request_id=0),
        EngineFailed(reason="x" * 10_000_000),  # It arrives in several reads.
        AbortRequest(request_id=1),
    ]
    received = []

    def handle_messages(messages):
        received.extend(messages)
        if received[-1] == expected[-1]:
            raise KeyError("unexpected message")

    async def exchange_messages():
        loop = asyncio.get_running_loop()
        sender, receiver = (Channel(end, loop) for end in socket.socketpair())
        # Each returns only after its end has closed.
        channels = asyncio.gather(sender.run(received.extend), receiver.run(handle_messages))
        for message in expected:
            sender.send(message)
            await asyncio.sleep(0.01)
        await channels

    asyncio.run(asyncio.wait_for(exchange_messages(), 30))
    assert received == expected
    assert "KeyError" in caplog.text
