package org.hexane;

/** The message says what went wrong, and what to do. */
public final class HexaneException extends RuntimeException {
  private static final long serialVersionUID = 1;

  public static final int FAILED = 1;
  public static final int INVALID_ARGUMENT = 2;
  /** The package has no target that this device can run. */
  public static final int DOES_NOT_FIT = 3;
  public static final int TIMED_OUT = 4;

  public final int status;

  HexaneException(int status, byte[] message) {
    super(Native.decode(message));
    this.status = status;
  }
}
