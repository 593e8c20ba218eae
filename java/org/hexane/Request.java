package org.hexane;

import java.nio.ByteBuffer;

/** One run, as hexane_request has it. */
public final class Request {
  /** A tensor in a direct buffer, such as a {@link SharedBuffer}'s or a slice of that. It starts at the buffer's start. */
  public static final class Binding {
    public final ByteBuffer buffer;
    /** In bytes, one for each axis. Null means dense. */
    public long[] strides;
    /** Of an NV12 or NV21 frame: where its second plane starts, unless that follows the first. */
    public long chromaOffset;
    /** It holds the integers that {@link Description.Tensor} describes. */
    public boolean quantised;

    public Binding(ByteBuffer buffer) {
      this.buffer = buffer;
    }
  }

  public final Binding[] inputs;
  public final Binding[] outputs;
  /** Null means the first. */
  public String method;
  /** Of the runs that wait for a model or the DSP, the highest goes next. */
  public int priority;
  /** Zero means no limit. */
  public double timeoutMs;

  public Request(Binding[] inputs, Binding[] outputs) {
    this.inputs = inputs;
    this.outputs = outputs;
  }
}
