# jni.cc finds these by name.
-keep class org.hexane.** { *; }
