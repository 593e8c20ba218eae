package org.hexane;

import java.nio.ByteBuffer;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** A run that goes on in the background. Its buffers are in use until {@link #await} returns. */
public final class Job {
  // Keeps the buffers from being collected while a run uses them, even if its model has been dropped.
  private static final Set<Job> ALL_UNFINISHED = ConcurrentHashMap.newKeySet();

  private final Set<Job> unfinished; // the model's
  private final Object finishing = new Object(); // held while waiting, which must not hold up isDone
  private final long handle;
  private ByteBuffer[] buffers; // null once it has finished
  private boolean isAwaited;
  private HexaneException failure;

  Job(long handle, ByteBuffer[] buffers, Set<Job> unfinished) {
    this.handle = handle;
    this.buffers = buffers;
    this.unfinished = unfinished;
    unfinished.add(this);
    ALL_UNFINISHED.add(this);
  }

  /** Whether {@link #await} would return at once. */
  public synchronized boolean isDone() {
    return isAwaited ? buffers == null : Native.isDone(handle);
  }

  /** Waits for the run, and throws if it failed. */
  public void await() {
    finish();
    if (failure != null) throw failure;
  }

  void finish() {
    synchronized (finishing) {
      synchronized (this) {
        if (isAwaited) return;
        isAwaited = true;
      }
      try {
        Native.await(handle);
      } catch (HexaneException error) {
        failure = error;
      }
      synchronized (this) {
        buffers = null;
      }
      unfinished.remove(this);
      ALL_UNFINISHED.remove(this);
    }
  }
}
