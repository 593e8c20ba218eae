package org.hexane;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.function.LongFunction;

/** A package, loaded on a device. Threads may share one, and take turns. hexane.h describes the settings. */
public final class Model implements AutoCloseable {
  /** Empty or zero means the default. */
  public static final class Options {
    public String device = "";
    public String soc = "";
    public String socFile = "";
    public int threads;
    public String performanceMode = "";
    public String priority = "";
    public String cacheDir = "";
  }

  /**
   * Zero means no limit, so a new one takes the likeliest token until the reply ends. {@link Model#defaultGeneration}
   * has the model's own sampling.
   */
  public static final class Generation {
    public int maxTokens;
    public float temperature;
    public int topK;
    public float topP;
    public float minP;
    public float repetitionPenalty;
    public long seed;
    public float maxTokensPerSecond;
    /** Null leaves it as the model has it. */
    public Boolean thinking;
  }

  /** A special token that it spells out stays plain text. */
  public static final class Message {
    public final String role;
    public final String content;

    public Message(String role, String content) {
      this.role = role;
      this.content = content;
    }
  }

  /** A reason to doubt a run's outputs. */
  public static final class Warning {
    public enum Kind { NOT_FINITE, TOO_LARGE, TOO_SMALL, CLIPPED }

    public final Kind kind;
    public final String tensor;
    public final String message;

    private Warning(int kind, byte[] tensor, byte[] message) {
      this.kind = Kind.values()[kind];
      this.tensor = Native.decode(tensor);
      this.message = Native.decode(message);
    }
  }

  public enum Stop { END, LIMIT, FULL, CANCELLED }

  public interface TokenHandler {
    /** Gets the text that a token completes, and returns whether to go on. Of the model it may only cancel or close. */
    boolean onToken(int token, String text);
  }

  public final Description description = new Description();

  private final long handle;
  private int users = 1; // the calls under way, and one more until it is closed
  private boolean closed;

  public Model(String path) {
    this(path, new Options());
  }

  public Model(String path, Options options) {
    handle = Native.open(Native.encode(path, options.device, options.soc, options.socFile, options.performanceMode,
        options.priority, options.cacheDir), options.threads);
    Native.describe(handle, description);
  }

  /** Runs the first method. */
  public void run(ByteBuffer[] inputs, ByteBuffer[] outputs) {
    run(description.methods.get(0).name, inputs, outputs);
  }

  /** Each buffer is as {@link Description.Tensor#allocate} makes it, and is used whole, whatever its position. */
  public void run(String method, ByteBuffer[] inputs, ByteBuffer[] outputs) {
    run(method, inputs, outputs, null);
  }

  /** The same, and names each input that is unlike the calibration samples and each output that was clipped. */
  public List<Warning> runChecked(String method, ByteBuffer[] inputs, ByteBuffer[] outputs) {
    List<Warning> warnings = new ArrayList<>();
    run(method, inputs, outputs, (kind, tensor, message) -> warnings.add(new Warning(kind, tensor, message)));
    return warnings;
  }

  /** A new one, with the package's own sampling and a random seed. */
  public Generation defaultGeneration() {
    Generation generation = new Generation();
    return using(model -> {
      Native.defaultSampling(model, generation);
      return generation;
    });
  }

  /** Answers the whole chat so far. Only what it does not share with the last one is computed. */
  public Stop chat(List<Message> messages, Generation generation, TokenHandler handler) {
    String[] texts = new String[2 * messages.size()];
    for (int i = 0; i < messages.size(); i++) {
      texts[2 * i] = messages.get(i).role;
      texts[2 * i + 1] = messages.get(i).content;
    }
    return generate(texts, generation, handler);
  }

  /** Continues a text, with no chat format. It may spell out special tokens. */
  public Stop complete(String text, Generation generation, TokenHandler handler) {
    return generate(new String[] {text}, generation, handler);
  }

  /** Ends the replies that are under way, from any thread. */
  public synchronized void cancel() {
    if (users > 0) Native.cancel(handle);
  }

  /** Cancels any reply. The model is freed when the last call has returned. */
  @Override
  public synchronized void close() {
    if (closed) return;
    closed = true;
    cancel();
    release();
  }

  private void run(String method, ByteBuffer[] inputs, ByteBuffer[] outputs, Native.WarningReceiver receiver) {
    String rule = " buffer must be direct and in ByteOrder.nativeOrder(), as Tensor.allocate() makes it";
    for (ByteBuffer input : inputs) require(isNative(input), "an input's" + rule);
    for (ByteBuffer output : outputs) require(isNative(output) && !output.isReadOnly(), "an output's writable" + rule);
    using(model -> {
      Native.run(model, Native.encode(method), inputs, outputs, receiver);
      return null;
    });
  }

  private Stop generate(String[] prompt, Generation asked, TokenHandler handler) {
    require(asked.maxTokens >= 0, "maxTokens is negative");
    int thinking = asked.thinking == null ? 0 : asked.thinking ? 1 : -1;
    return using(model -> Stop.values()[Native.generate(model, Native.encode(prompt), asked.maxTokens,
        asked.temperature, asked.topK, asked.topP, asked.minP, asked.repetitionPenalty, asked.seed,
        asked.maxTokensPerSecond, thinking, (token, text) -> handler.onToken(token, Native.decode(text)))]);
  }

  private <T> T using(LongFunction<T> call) {
    synchronized (this) {
      if (closed) throw new IllegalStateException("the model is closed");
      users++;
    }
    try {
      return call.apply(handle);
    } finally {
      release();
    }
  }

  private synchronized void release() {
    if (--users == 0) Native.close(handle);
  }

  // A new buffer is big-endian, and its numbers would be misread.
  private static boolean isNative(ByteBuffer buffer) {
    return buffer.isDirect() && buffer.order() == ByteOrder.nativeOrder();
  }

  private static void require(boolean condition, String otherwise) {
    if (!condition) throw new IllegalArgumentException(otherwise);
  }
}
