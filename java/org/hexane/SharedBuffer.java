package org.hexane;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Memory whose frames the DSP reads in place. It serves every model on the same device, and may outlive them. */
public final class SharedBuffer implements AutoCloseable {
  /** Neither it nor a slice of it may be used once this is closed. */
  public final ByteBuffer bytes;
  /** Its dma-buf, which stays Hexane's; -1 if it has none. */
  public final int fd;

  private long handle;

  // jni.cc calls it.
  SharedBuffer(long handle, ByteBuffer bytes, int fd, boolean writable) {
    this.handle = handle;
    this.bytes = (writable ? bytes : bytes.asReadOnlyBuffer()).order(ByteOrder.nativeOrder());
    this.fd = fd;
  }

  /** The memory lasts until the submitted runs that use it are done. */
  @Override
  public synchronized void close() {
    Native.freeBuffer(handle);
    handle = 0;
  }
}
